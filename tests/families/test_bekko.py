import pytest

import jevref
import tiny


def test_the_state_may_come_first(copy_of):
    folder = copy_of("bekko")
    tiny.edit_json(
        folder / "0_BekkoInference/inference_config.json", prefix_layout="state_instruction"
    )
    [prompt] = jevref.load(folder).decide("s", [jevref.Choice("Why?", ["a"])]).prompts
    assert prompt.text == '[CLS]State: "s"\nInstruction: Why?[SEP]Candidate: a: null[SEP]'


def test_yes_and_no_name_a_nouls_sides_too(decider):
    result = decider("bekko").decide("s", [jevref.Noul("Late?", {"yes": "it is", "no": "on time"})])
    assert list(result.answers["0"].probabilities) == ["false", "true"]
    assert result.prompts[1].text.endswith("Candidate: yes: it is[SEP]")
    with pytest.raises(jevref.RequestError, match="or 'yes' and 'no'"):
        decider("bekko").decide("s", [jevref.Noul("Late?", {"yes": "it is", "false": "on time"})])


def test_questions_with_the_same_prefix_share_it(decider):
    questions = [jevref.Choice("Why?", ["a", "b"]), jevref.Score("Why?", ["low", "high"])]
    model = decider("bekko")
    ids = model.inputs("the state", questions)["input_ids"]
    assert (ids == model.tokenizer.token_id("[CLS]")).sum() == 1
