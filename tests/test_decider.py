import itertools
import json
import pickle

import pytest
import torch

import jevref
import tiny

WIRE = {
    "0": {"type": "choice", "instructions": "Who?", "criteria": {"a": "first", "b": None}},
    "1": {"type": "score", "instructions": "How?", "criteria": ["low", "high"]},
    "2": {"type": "noul", "instructions": "Late?"},
}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_the_three_forms_of_question_are_one(decider):
    classes = [
        jevref.Choice("Who?", {"a": "first", "b": None}),
        jevref.Score("How?", ["low", "high"]),
        jevref.Noul("Late?"),
    ]
    listed = [
        {
            "type": "choice",
            "instructions": " Who? ",
            "options": ["a", "b"],
            "criteria": {"a": "first"},
        },
        {"type": "score", "instructions": "How?", "options": ["low", "high"]},
        {"type": "noul", "instructions": "Late?", "options": ["no", "yes"]},
    ]
    wanted = decider("kev").decide("s", WIRE)
    assert decider("kev").decide("s", classes) == wanted == decider("kev").decide("s", listed)
    assert "options" in listed[0]  # the caller's objects are left alone


def test_a_result_is_the_wire_response(decider):
    result = decider("kev").decide("s", WIRE)
    wire = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    choice, score, noul = wire["answers"].values()
    assert list(wire) == ["model", "answers", "usage", "truncated"]
    assert choice["probabilities"][choice["choice"]] == max(choice["probabilities"].values())
    assert (score["score"], score["legend"]) == (
        score["probabilities"]["1"],
        {"0": "low", "1": "high"},
    )
    assert noul["noul"] == noul["probabilities"]["true"]
    assert result.prompts[2].text.startswith("<|fim_prefix|>s<|fim_middle|>Late?")
    assert pickle.loads(pickle.dumps(result)) == result


def test_extras_are_plain_fields(decider):
    answer = decider("laya").decide("s", tiny.NOUL).answers["q"]
    assert answer.act_probability == answer.to_dict()["act_probability"]
    assert not hasattr(answer, "energy")


@pytest.mark.parametrize(
    ("state", "questions", "words"),
    [
        ("s", "Late?", "questions is a string"),
        ("s", {}, "has 0 questions"),
        ("s", {"q": "Late?"}, r"questions\.q is a string"),
        ("s", {"q": {"instructions": "?"}}, r"questions\.q\.type is missing"),
        ("s", {"q": {"type": ["box"]}}, r"questions\.q\.type is \['box'\]"),
        ("s", {"q": {"type": "noul", "instruction": "?"}}, "Write 'instructions'"),
        ("s", {"q": {"type": "choice"}}, r"questions\.q\.criteria is missing"),
        ("s", {"q": {"type": "score", "criteria": {"a": 1}}}, "a list of levels"),
        ("s", {"q": {"type": "choice", "criteria": {1: None, "1": None}}}, "'1' twice"),
        ("s", [{"type": "choice", "options": ["a", "a"]}], "'a' twice"),
        ("s", [{"type": "choice", "options": ["a"], "criteria": {"b": "?"}}], "entries of options"),
        ("s", [{"type": "noul", "options": ["Yes", "No"]}], "true side first"),
        ("s", [jevref.Choice("?", "abc")], "options is a string"),
        ("s", [jevref.Noul("?")] * 4097, "the limit is 4,096"),
        ({"a": [float("nan")]}, tiny.NOUL, r"state\.a\[0\] is nan"),
        ({"a": {1, 2}}, tiny.NOUL, r"state\.a is of type set"),
        (b"bytes", tiny.NOUL, "state is of type bytes"),
        ("caf\udce9", tiny.NOUL, "not valid Unicode at character 4"),
        (nested(70), tiny.NOUL, "nested more than 64"),
        (["x" * 1000] * 8001, tiny.NOUL, "past 8,000,000 characters"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and value.isascii() else "",
)
def test_a_malformed_request_is_refused_by_field(decider, state, questions, words):
    with pytest.raises(jevref.RequestError, match=words):
        decider("kev").decide(state, questions)


@pytest.mark.parametrize("options", [{"images": [b"png"]}, {"strategy": "single"}])
def test_what_a_model_cannot_use_is_not_ignored(decider, options):
    with pytest.raises(jevref.RequestError, match=next(iter(options))):
        decider("kev").decide("s", tiny.NOUL, **options)


def test_truncate_false_refuses_instead_of_cutting(decider):
    strict = decider("laya", truncate=False)
    assert not strict.decide("short", tiny.NOUL).truncated
    assert decider("laya").decide("long " * 600, tiny.NOUL).truncated
    with pytest.raises(jevref.RequestError, match="state was cut"):
        strict.decide("long " * 600, tiny.NOUL)


def test_decide_many_is_lazy(decider):
    endless = ({"state": str(number), "questions": tiny.NOUL} for number in itertools.count())
    first = list(itertools.islice(decider("kev").decide_many(endless), 3))
    assert ["|>2<|" in result.prompts[0].text for result in first] == [False, False, True]


def test_a_refused_request_keeps_its_place(decider):
    good = {"state": "s", "questions": tiny.NOUL}
    results = decider("kev").decide_many([good, {"state": "s"}, good])
    assert next(results).answers
    with pytest.raises(jevref.RequestError, match="questions is missing"):
        next(results)
    outcomes = decider("kev").decide_many([good, None, good], return_errors=True)
    assert list(map(type, outcomes)) == [jevref.Result, jevref.RequestError, jevref.Result]


@pytest.mark.parametrize("name", ["llama", "qwen3.5", "gemma4", "kev", "laya", "vega", "strands"])
def test_the_module_gives_the_raw_logits_and_the_plain_paths_gradients(decider, name):
    gradients = []
    for model in (decider(name), decider(name, plain=True)):
        logits = model.module(model.inputs("the card was lost", WIRE))["logits"]
        answers = model.decide("the card was lost", WIRE).answers.values()
        wanted = torch.tensor([list(answer.logits.values()) for answer in answers])
        torch.testing.assert_close(logits, wanted, atol=1e-4, rtol=0)
        gradients += torch.autograd.grad(logits[:, 0].sum(), next(model.module.parameters()))
    assert gradients[0].abs().max() > 0
    torch.testing.assert_close(*gradients, atol=1e-4 * float(gradients[0].abs().max()), rtol=0)


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_gradients_reach_the_head_and_the_torso(decider, name):
    network = decider(name).module
    logits = network(decider(name).inputs("the card was lost " * 20, {"q": WIRE["0"]}))["logits"]
    for part in (network.head, network.torso):
        gradients = torch.autograd.grad(
            logits[0, 0], list(part.parameters()), retain_graph=True, materialize_grads=True
        )
        sizes = torch.stack([gradient.norm() for gradient in gradients])
        assert sizes.isfinite().all() and sizes.max() > 0


def test_nan_is_an_error_and_never_an_answer(checkpoint):
    broken = jevref.load(checkpoint("kev"))
    broken.module.head.k.bias.data[0] = float("nan")
    with pytest.raises(jevref.NonFiniteError):
        broken.decide("s", tiny.NOUL)


def test_a_closed_decider_says_so(checkpoint):
    with jevref.load(checkpoint("kev")) as model:
        model.decide("s", tiny.NOUL)
    with pytest.raises(jevref.JevrefError, match="closed"):
        model.decide("s", tiny.NOUL)
