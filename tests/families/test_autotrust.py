import json

import pytest

import jevref
import tiny
from jevref.families.autotrust.strategies import first_passes
from jevref.request import parse_request

MANY = jevref.Choice("Which team should handle this ticket?", [f"t{index}" for index in range(17)])


def passes(question, strategy, settings):
    request = parse_request(
        {"state": "s", "questions": [question], "strategy": strategy}, ["strategy"]
    )
    return first_passes(request.questions[0], request, settings)


def test_the_passes_of_each_strategy(decider):
    settings = decider("autotrust").info.settings
    assert passes(MANY, "permute", settings)[1][:4] == [11, 14, 8, 16]
    assert list(map(len, passes(jevref.Choice("?", list(range(40))), "tournament", settings))) == [
        14,
        13,
        13,
    ]


def test_tournaments_keep_their_places_among_other_questions_and_requests(decider):
    model = decider("autotrust")
    questions = [MANY, jevref.Noul("Late?"), jevref.Choice("?", list(range(40)))]
    requests = [
        {"state": "s", "questions": questions, "strategy": s} for s in ("tournament", "permute")
    ]
    alone = [
        model.decide("s", [one], strategy=r["strategy"]) for r in requests for one in questions
    ]
    tiny.assert_same_answers(model.decide_many(requests), alone)
    assert [result.answers["0"].num_model_requests for result in alone] == [3, 1, 4, 4, 1, 4]


def test_a_calibration_file_of_the_users_replaces_the_checkpoints(copy_of, checkpoint, tmp_path):
    folder, fitted = copy_of("autotrust"), json.dumps({"per_kind": {"noul": 2, "choice": 3}})
    for path in (tmp_path / "mine.json", folder / "calibration_gold.json"):
        path.write_text(fitted)
    for calibration in (tmp_path / "mine.json", "calibration_gold.json"):
        settings = jevref.load(folder, calibration=calibration).info.settings
        assert settings.temperature == {"noul": 2, "choice": 3, "score": 1}
    with pytest.raises(jevref.CheckpointError, match="no such file"):
        jevref.load(folder, calibration="absent.json")


def test_the_root_alone_is_not_taken_for_a_chat_model(copy_of):
    folder = copy_of("autotrust")
    (folder / "adapter_vllm/decision_head.json").unlink()
    with pytest.raises(jevref.CheckpointError, match="decision head"):
        jevref.load(folder)


def test_the_vision_layout_answers_text_alike(copy_of, decider):
    folder = copy_of("autotrust")

    def nest(tensors):
        for key in list(tensors):
            if "lm_head" not in key:
                before, _, after = key.rpartition("model.")
                tensors[f"{before}model.language_model.{after}"] = tensors.pop(key)

    for file in [*folder.glob("model-*"), folder / "adapter_vllm/adapter_model.safetensors"]:
        tiny.edit_tensors(file, nest)
    text_config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps({"model_type": "qwen3_5", "text_config": text_config})
    )
    assert (
        jevref.load(folder).decide("s", [MANY]).answers
        == decider("autotrust").decide("s", [MANY]).answers
    )
