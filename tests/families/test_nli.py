import pytest
import transformers

import jevref
import tiny

OPTIONS = ["a lost or stolen card", "fees and charges", "a refund or dispute", "something else"]
REFUND = "The customer is asking for a refund."
STOLEN = "This is not about a refund. My card was stolen in Madrid."
QUESTIONS = {"topic": jevref.Choice("What is it about?", OPTIONS), "refund": jevref.Noul(REFUND)}


def assert_matches_the_pipeline(model, decider, state):
    pipeline = transformers.pipeline("zero-shot-classification", model=str(model))
    answers = decider.decide(state, QUESTIONS).answers
    ranked = pipeline(state, OPTIONS)
    wanted = dict(zip(ranked["labels"], ranked["scores"], strict=True))
    assert answers["topic"].probabilities == pytest.approx(wanted, abs=1e-5)
    assert answers["topic"].confidence == pytest.approx(ranked["scores"][0], abs=1e-5)
    [entailed] = pipeline(state, [REFUND], hypothesis_template="{}")["scores"]
    assert answers["refund"].noul == pytest.approx(entailed, abs=1e-5)


@pytest.mark.parametrize("name", ["bart", "bert"])
@pytest.mark.parametrize("state", [STOLEN, STOLEN * 10], ids=["short", "cut"])
def test_it_matches_the_zero_shot_pipeline(checkpoint, decider, name, state):
    assert_matches_the_pipeline(checkpoint(name), decider(name), state)
    assert decider(name).decide(state, QUESTIONS).truncated == (state != STOLEN)


@pytest.mark.parametrize("pad_token_id", [1, None])
def test_a_decoder_classifier_matches_the_pipeline(tmp_path, pad_token_id):
    tiny.save_classifier(tmp_path, "llama", tiny.NLI_LABELS, pad_token_id=pad_token_id)
    assert_matches_the_pipeline(tmp_path, jevref.load(tmp_path), STOLEN)


@pytest.mark.hub
def test_bart_large_matches_the_pipeline_and_routes_a_stolen_card():
    decider = jevref.load("bart-large-mnli")
    assert_matches_the_pipeline("facebook/bart-large-mnli", decider, STOLEN)
    answers = decider.decide(STOLEN, QUESTIONS).answers
    assert answers["topic"].choice == OPTIONS[0]
    assert answers["refund"].noul < 0.1


def test_roberta_is_cut_to_the_positions_that_it_really_has(tmp_path):
    tiny.save_classifier(tmp_path, "roberta", tiny.NLI_LABELS, model_max_length=10**30)
    result = jevref.load(tmp_path).decide("x" * 1000, tiny.NOUL)
    assert len(result.prompts[0].input_ids) == 254


def test_the_template_takes_instructions_and_braces_stay_text(decider):
    question = jevref.Choice("Why {option}?", {"a": "{instructions} {0}", "b": ""})
    result = decider("bart").decide("s", [question], hypothesis_template="{instructions} {option}.")
    assert [prompt.text for prompt in result.prompts] == [
        "<s>s</s></s>Why {option}? {instructions} {0}.</s>",
        "<s>s</s></s>Why {option}? b.</s>",
    ]


@pytest.mark.parametrize("template", ["no field", "{option} {state}", 7])
def test_a_template_must_show_the_option(checkpoint, decider, template):
    with pytest.raises(jevref.RequestError, match="hypothesis_template"):
        decider("bart").decide("s", QUESTIONS, hypothesis_template=template)
    with pytest.raises(jevref.CheckpointError, match="hypothesis_template"):
        jevref.load(checkpoint("bart"), hypothesis_template=template)


def test_a_hypothesis_that_leaves_no_room_for_the_state_is_refused(decider):
    assert decider("bart").decide("abc", [jevref.Noul("x" * 251)]).truncated
    with pytest.raises(jevref.RequestError, match=r"257 tokens, and the limit is 256"):
        decider("bart").decide("abc", [jevref.Noul("x" * 252)])


def test_a_classifier_of_something_else_is_refused(tmp_path):
    tiny.save_classifier(tmp_path, "bert", ["negative", "positive"])
    with pytest.raises(jevref.CheckpointError, match="not a checkpoint of a known family"):
        jevref.load(tmp_path)
    with pytest.raises(jevref.CheckpointError, match="lacks 'entailment'"):
        jevref.load(tmp_path, family="nli")
