"""Each family against the answers of its maker's own code."""

import json
from collections import Counter
from functools import cache

import pytest

import jevref
import tiny
from jevref.families import family_named

SETS = sorted(path.parent.name for path in tiny.CONFORMANCE.glob("*/cases.jsonl"))
STORED = tiny.CONFORMANCE.with_name("stored")
load = cache(jevref.load)


def cases(names):
    for name in names:
        marks = [pytest.mark.hub] * (tiny.CONFORMANCE / name / "checkpoint.txt").exists()
        for line in (tiny.CONFORMANCE / name / "cases.jsonl").read_bytes().splitlines():
            case = json.loads(line)
            yield pytest.param(name, case, id=f"{name}/{case['id']}", marks=marks)


@pytest.mark.parametrize(("name", "case"), list(cases(SETS)))
def test_torch_answers_as_the_maker_does(decider, name, case):
    check(decider(name, **case.get("options", {})), case)


@pytest.mark.parametrize(("name", "case"), list(cases(SETS)))
def test_the_fp32_export_answers_as_the_maker_does(exported, name, case):
    check(load(exported(name), **case.get("options", {})), case)


@pytest.mark.parametrize(("name", "case"), list(cases(["open-jev", "strands"])))
def test_an_export_of_format_1_still_answers(name, case):
    check(load(STORED / "format-1" / name), case)


@pytest.mark.parametrize(("name", "case"), list(cases(["autotrust-vl", "laya"])))
def test_an_export_of_format_2_still_answers(name, case):
    """One has a vision tower, and the other a split web layout."""
    check(load(STORED / "format-2" / name, **case.get("options", {})), case)


def test_every_familys_settings_of_format_1_still_open():
    stored = json.loads((STORED / "format-1" / "settings.json").read_bytes())
    assert len(stored) == 13
    for family, settings in stored.items():
        opened = family_named(family).settings.model_validate(settings).model_dump(mode="json")
        assert {key: opened[key] for key in settings} == settings


def check(decider, case):
    if "refused" in case:
        with pytest.raises(jevref.RequestError):
            decider.decide(**case["request"])
        return
    result = decider.decide(**case["request"])
    assert list(result.answers) == list(case["request"]["questions"])
    if case.get("maker_forges_control_tokens"):
        harmless = json.dumps(case["request"], ensure_ascii=False)
        for number, token in enumerate(decider.tokenizer.control_tokens):
            harmless = harmless.replace(token, f"x{number}")
        assert controls(decider, result) <= controls(
            decider, decider.decide(**json.loads(harmless))
        )
    elif "only_maker_refuses" in case:
        assert tiny.probabilities([result]).sum() == pytest.approx(len(result.answers))
    else:
        got = json.loads(json.dumps(result.to_dict()))
        assert got["truncated"] == case["expected"]["truncated"]
        for name, fields in case["expected"]["answers"].items():
            for field, wanted in fields.items():
                # Derived values magnify rounding.
                tolerance = 1e-4 if field == "probabilities" else 1e-3
                assert got["answers"][name][field] == pytest.approx(wanted, abs=tolerance), field


def controls(decider, result):
    ids = set(map(decider.tokenizer.token_id, decider.tokenizer.control_tokens))
    return Counter(i for prompt in result.prompts for i in prompt.input_ids if i in ids)
