import numpy as np
import pytest

import jevref
import tiny


@pytest.fixture
def folder(copy_of):
    return copy_of("laya")


@pytest.mark.parametrize("name", ["scorer.1.bias", "encoder.final_norm.weight"])
def test_a_missing_weight_is_named(folder, name):
    tiny.edit_tensors(folder / "model.safetensors", lambda tensors: tensors.pop(name))
    with pytest.raises(jevref.CheckpointError, match=name.removeprefix("encoder.")):
        jevref.load(folder)


def test_the_parallel_layout_is_refused_by_name(folder):
    tiny.edit_json(folder / "rl_agent_config.json", option_layout="parallel")
    with pytest.raises(jevref.CheckpointError, match="option_layout"):
        jevref.load(folder)


def test_a_callers_temperature_replaces_the_buckets_of_its_type_alone(checkpoint, decider):
    questions = [jevref.Noul("Late?"), jevref.Choice("Which?", ["a", "b"])]
    adjusted = jevref.load(checkpoint("laya"), temperature={"noul": 9}).decide("s", questions)
    noul = adjusted.answers["0"]
    assert noul.noul == pytest.approx(
        1 / (1 + np.exp((noul.logits["false"] - noul.logits["true"]) / 9))
    )
    assert adjusted.answers["1"] == decider("laya").decide("s", questions).answers["1"]


def test_a_state_that_would_be_cut_to_nothing_is_refused(decider):
    question = jevref.Choice("Which?", [f"option number {index}" for index in range(126)])
    with pytest.raises(jevref.RequestError, match="with room for the state"):
        decider("laya").decide("s", [question])


def test_the_sides_of_a_noul_may_be_in_any_case(decider):
    upper = decider("laya").decide("s", [jevref.Noul("Late?", {"TRUE": "it is"})])
    assert upper == decider("laya").decide("s", [jevref.Noul("Late?", {True: "it is"})])
    assert "true: it is" in upper.prompts[0].text


@pytest.mark.parametrize(
    "question",
    [
        {"type": "noul", "instructions": " "},
        {"type": "score", "instructions": "?", "criteria": ["a", None]},
        {"type": "noul", "instructions": "?", "option_order": [0, 0]},
        {"type": "noul", "instructions": "?", "option_order": [False, True]},
        {"type": "noul", "instructions": "?", "labels": {"true": "x", "false": "x "}},
        {"type": "choice", "instructions": "?", "criteria": ["a"], "labels": {}},
    ],
)
def test_the_makers_refusals_stand(decider, question):
    with pytest.raises(jevref.RequestError, match=r"questions\.bad"):
        decider("laya").decide("s", {"bad": question})
