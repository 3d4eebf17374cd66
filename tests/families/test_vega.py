import shutil

import pytest

import jevref
import tiny

REQUESTS = tiny.random_requests(4, seed=23)


def answers(model):
    return [one for result in model.decide_many(REQUESTS) for one in result.answers.values()]


def test_the_reader_is_cut_after_its_last_tap(decider):
    torso = decider("vega").module.torso.model
    assert (len(torso.layers), torso.config.num_hidden_layers) == (4, 5)


def test_adapters_off_is_the_engine_without_them(copy_of, decider):
    folder = copy_of("vega")
    shutil.rmtree(folder / "adapters")
    off = decider("vega", adapters="off")
    tiny.assert_same_answers(off.decide_many(REQUESTS), jevref.load(folder).decide_many(REQUESTS))
    assert not any("adapter" in answer.extras for answer in answers(off))


def test_adapters_on_opens_every_gate(decider):
    assert {(one.adapter, one.gate) for one in answers(decider("vega", adapters="on"))} == {
        ("old_skipped", 1)
    }


def test_an_adapter_for_another_engine_is_skipped(copy_of):
    folder = copy_of("vega")
    tiny.edit_json(folder / "adapters/typed_decisions.json", base_engine_sha256="0" * 64)
    (folder / "adapters/typed_decisions.safetensors").unlink()
    assert [one.name for one in jevref.load(folder).info.settings.installed] == [
        "old_skipped",
        "public_intents",
    ]


def test_alpha_and_risk_pick_other_rows_of_the_tables(checkpoint, decider):
    quantiles = {"choice": 0.85, "score": 0.92, "noul": 0.75}
    for answer in answers(decider("vega", alpha=0.05, risk=0.05)):
        likely = {key for key, p in answer.probabilities.items() if p >= 1 - quantiles[answer.type]}
        assert set(answer.prediction_set) == likely | {answer.choice}
        assert answer.abstain == (answer.confidence < 0.8)
    assert answers(decider("vega", alpha=0.5))[0].prediction_set is None
    with pytest.raises(jevref.CheckpointError, match="calibrated for"):
        jevref.load(checkpoint("vega"), risk=0.5)


def test_a_dead_path_gives_way_to_the_backbone_folder_or_the_name(copy_of):
    folder = copy_of("vega")
    tiny.edit_json(folder / "vega_config.json", backbone="/trainer/models/Qwen3.5-0.8B")
    by_name = answers(jevref.load(folder))
    (folder / "base").rename(folder / "backbone")
    assert answers(jevref.load(folder)) == by_name


def test_a_reader_without_a_packed_path_gives_its_raw_layer_outputs(copy_of, tmp_path):
    reader = tiny.save_chat_model(tmp_path / "gemma", "gemma3_text", num_hidden_layers=5)
    model = jevref.load(copy_of("vega"), base=reader)
    seen = []
    model.module.torso.model.layers[3].register_forward_hook(lambda *call: seen.append(call[2]))
    inputs = model.inputs("s", tiny.NOUL)
    [tap] = model.module.torso.taps(inputs, [3])
    assert not model.info.packed and tap.equal(seen[0][0, inputs["reads"]])


def test_views_are_refused_by_name(decider):
    with pytest.raises(jevref.RequestError, match="views"):
        decider("vega").decide("s", tiny.NOUL, views=2)
