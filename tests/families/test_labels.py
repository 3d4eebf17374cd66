import pytest
import torch
import transformers

import jevref
import tiny


@pytest.mark.parametrize(
    "name", ["llama", "qwen2", "qwen3", "qwen3.5", "gemma4", "gemma4-unified", "granite"]
)
def test_logits_are_the_stock_models_next_token_logits(checkpoint, decider, name):
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(name))
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint(name))
    questions = [jevref.Choice("Which?", ["x", "y", "z"]), jevref.Noul("Late?")]
    result = decider(name).decide("It came on Friday.", questions)
    for prompt, answer, labels in zip(
        result.prompts, result.answers.values(), ["ABC", "BA"], strict=True
    ):
        logits = model(torch.tensor([prompt.input_ids])).logits[0, -1]
        wanted = logits[tokenizer.convert_tokens_to_ids(list(labels))].tolist()
        assert list(answer.logits.values()) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        ({}, "A: Yes\nB: No"),
        ({"criteria": {}}, "A: Yes\nB: No"),
        ({"criteria": None}, "A: true\nB: false"),
        ({"criteria": {"false": "one\ntwo"}}, "A: Yes\nB: one\n   two"),
        ({"criteria": {"false": None, "true": {"p": 1e-7}}}, 'A: {"p":1e-7}\nB: false'),
    ],
)
def test_a_nouls_options(decider, fields, lines):
    [prompt] = decider("llama").decide("s", [{"type": "noul", **fields}]).prompts
    assert prompt.text.endswith(
        f"Question: Answer using the options below.\n\nOptions:\n{lines}<|im_end|>\n"
        "<|im_start|>assistant\nAnswer:\n"
    )


def test_it_takes_as_many_options_as_there_are_labels(decider):
    def ask(count):
        return decider("llama").decide("s", [jevref.Choice("?", list(map(str, range(count))))])

    assert len(ask(130).answers["0"].probabilities) == 130
    with pytest.raises(jevref.RequestError, match="131 options, and this model takes 2 to 130"):
        ask(131)


@pytest.mark.parametrize(
    ("state", "questions", "words"),
    [
        (None, tiny.NOUL, "state is null"),
        ({"n": 2**64}, tiny.NOUL, "over 64 bits"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], tiny.NOUL, "is not text"),
        ([{"role": "user", "content": None}], tiny.NOUL, "chat template"),
        ("x" * 4096, tiny.NOUL, "the limit is 4,096"),
        ("s", [jevref.Noul("?")] * 65, "takes 1 to 64"),
        ("s", [{"type": "noul", "hint": 1}], "unknown field 'hint'"),
        ("s", [jevref.Score("?", ["only"])], "has 1 level,"),
    ],
)
def test_the_makers_refusals_stand(decider, state, questions, words):
    with pytest.raises(jevref.RequestError, match=words):
        decider("llama").decide(state, questions)


@pytest.mark.parametrize("file", ["pointer.safetensors", "decision_config.json", "head.bin"])
def test_a_folder_with_a_head_is_taken_for_a_chat_model_only_on_request(checkpoint, tmp_path, file):
    folder = tiny.copy_folder(checkpoint("llama"), tmp_path)
    (folder / file).touch()
    with pytest.raises(jevref.CheckpointError, match=file):
        jevref.load(folder)
    assert jevref.load(folder, family="labels").info.family == "labels"


def test_a_model_without_a_chat_template_is_refused(checkpoint):
    with pytest.raises(jevref.CheckpointError, match="no chat template"):
        jevref.load(checkpoint("kev") / "base")


@pytest.mark.parametrize("name", ["kev-qwen35", "strands-gemma4"])
def test_a_chat_model_with_other_towers_runs_on_both_paths(checkpoint, tmp_path, name):
    """The gate loads it on the plain path too."""
    folder = tiny.copy_folder(checkpoint(name) / "base", tmp_path)
    tokenizer = tiny.save_chat_model(tmp_path / "other", "llama")
    for file in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (folder / file).write_bytes((tokenizer / file).read_bytes())
    requests = tiny.random_requests(4, seed=24)
    packed, plain = (jevref.load(folder, plain=one) for one in (False, True))
    tiny.assert_same_answers(packed.decide_many(requests), plain.decide_many(requests))
