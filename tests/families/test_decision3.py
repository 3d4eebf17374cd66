import pytest
import safetensors.torch
import torch
import transformers

import jevref
import tiny

STATE = "The parcel is late"
QUESTIONS = [jevref.Choice("Which?", ["a", "b", "c"]), jevref.Noul("Late?")]


@pytest.fixture
def variant(copy_of):
    folder = copy_of("decision3")

    def load(changes, **options):
        tiny.edit_json(folder / "decision_config.json", **changes)
        return jevref.load(folder, **options)

    return load


@pytest.mark.parametrize("mode", ["causal", "prefix_bidir"])
@pytest.mark.parametrize("plain", [False, True])
def test_the_other_attention_modes_equal_the_stock_model_under_their_masks(
    checkpoint, variant, mode, plain
):
    stock = transformers.AutoModel.from_pretrained(checkpoint("decision3")).language_model
    readout = safetensors.torch.load_file(checkpoint("decision3") / "readout.safetensors")["weight"]
    model = variant({"attention_mode": mode}, plain=plain)
    result = model.decide(STATE, QUESTIONS)
    for prompt, answer in zip(result.prompts, result.answers.values(), strict=True):
        ids, masks = prompt.input_ids, None
        if mode == "prefix_bidir":
            block = next(
                n for n in range(len(ids)) if model.tokenizer.decode(ids[:n]).endswith(STATE)
            )
            mask = torch.zeros(1, 1, len(ids), len(ids))
            mask[..., :block, block:] = -torch.inf
            masks = {"full_attention": mask, "linear_attention": None}
        hidden = stock(torch.tensor([ids]), attention_mask=masks).last_hidden_state[0, -1]
        wanted = (readout @ hidden)[: len(answer.logits)].tolist()
        assert list(answer.logits.values()) == pytest.approx(wanted, abs=1e-4)


def test_the_state_is_shared_only_where_it_does_not_see_the_question(variant):
    def tokens_saved(mode):
        model = variant({"attention_mode": mode})
        rows = sum(len(prompt.input_ids) for prompt in model.decide(STATE, QUESTIONS).prompts)
        return rows - model.inputs(STATE, QUESTIONS)["input_ids"].numel()

    assert tokens_saved("noncausal_full_attention") == 0 < tokens_saved("prefix_bidir")


def test_temperature_may_depend_on_the_number_of_questions(checkpoint, variant):
    stepped = variant(
        {"temperature_by_questions": {"max_questions": [1, 2], "temperature": [2, 3, 4]}}
    )
    for count, temperature in [(1, 2), (2, 3), (3, 4)]:
        fixed = jevref.load(checkpoint("decision3"), temperature=temperature)
        questions = QUESTIONS[:1] * count
        assert stepped.decide(STATE, questions).answers == fixed.decide(STATE, questions).answers


def test_the_validated_length_is_the_default_limit(variant):
    with pytest.raises(jevref.RequestError, match="the limit is 50"):
        variant({"validated_length": 50}).decide(STATE, QUESTIONS)
    assert variant({}, max_length=500).decide(STATE, QUESTIONS).answers


def test_permutation_average_is_the_mean_of_both_orders(decider):
    model = decider("decision3")
    forward, backward = (
        model.decide(STATE, [jevref.Choice("Which?", list(keys))]).answers["0"].probabilities
        for keys in ("abc", "cba")
    )
    averaged = model.decide(STATE, QUESTIONS, permutation_average=True).answers["0"].probabilities
    assert averaged == pytest.approx(
        {key: (forward[key] + backward[key]) / 2 for key in "abc"}, abs=1e-5
    )


def test_another_chat_template_is_refused(copy_of):
    folder = copy_of("decision3")
    (folder / "chat_template.jinja").write_text(tiny.CHATML)
    with pytest.raises(jevref.CheckpointError, match="another prompt"):
        jevref.load(folder)
