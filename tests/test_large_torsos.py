"""Mixtures of experts, with and without images, against transformers' own whole models."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import jevref
import jevref_export
import tiny
from sighted import LABELS

TEN = {"q": {"type": "choice", "instructions": "Which?", "options": list("abcdefghij")}}


def stock_logits(folder, input_ids, images):
    """Of the last token, with any LoRA added to the weights by hand."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # it may be tied
    weights, adapter = model.state_dict(), folder / "adapter_vllm/adapter_model.safetensors"
    lora = safetensors.torch.load_file(adapter) if adapter.exists() else {}
    for name, down in lora.items():
        if (target := name.removeprefix("base_model.model.").replace(".lora_A", "")) in weights:
            weights[target] += 2 * lora[name.replace("_A", "_B")] @ down
    ids, inputs = torch.tensor([input_ids]), {}
    if images:
        gemma = model.config.model_type == "gemma4"
        kind = (
            transformers.Gemma4ImageProcessorPil if gemma else transformers.Qwen2VLImageProcessorPil
        )
        inputs = dict(kind.from_pretrained(folder)(images=images, return_tensors="pt"))
        inputs.pop("num_soft_tokens_per_image", None)
        inputs["mm_token_type_ids"] = (ids == model.config.image_token_id).int()
    with torch.no_grad():
        return model(input_ids=ids, **inputs).logits[0, -1]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("sizes", [[], [(90, 50), (40, 70)]], ids=["text", "images"])
@pytest.mark.parametrize("name", ["jev-35b", "gev"])
def test_autotrust_answers_as_the_stock_forward_does(checkpoint, decider, name, sizes, plain):
    folder, images = checkpoint(name), [tiny.picture(*size) for size in sizes]
    state = [part for image in images for part in ("Before", image)] + ["and after. " * 5]
    result = decider(name, plain=plain).decide(
        state, TEN | {"other": TEN["q"] | {"instructions": "Or?"}}
    )
    head = json.loads((folder / "adapter_vllm/decision_head.json").read_text())
    for prompt, answer in zip(result.prompts, result.answers.values(), strict=True):
        assert prompt.text.startswith("<bos>" * (name == "gev") + "[kind] choice\n[state] ")
        logits = stock_logits(folder, prompt.input_ids, images)[head["verbalizer_ids"]]
        wanted = (logits + torch.tensor(head["bias"]))[8:18].softmax(0)
        np.testing.assert_allclose([*answer.probabilities.values()], wanted, atol=2e-5)


def test_many_options_are_one_pass_of_jev_35b_and_a_tournament_of_gev(decider):
    question = {"q": jevref.Choice("Which?", [str(number) for number in range(256)])}
    assert [len(decider(name).decide("s", question).prompts) for name in ("jev-35b", "gev")] == [
        1,
        17,
    ]


def test_a_chat_model_with_experts_under_labels(checkpoint, decider):
    model = decider("qwen3.5-experts")
    result = model.decide("Some state.", TEN)
    logits = stock_logits(checkpoint("qwen3.5-experts"), result.prompts[0].input_ids, [])
    wanted = logits[[model.tokenizer.encode(label)[0] for label in LABELS[:10]]].softmax(0)
    assert model.info.family == "labels"
    np.testing.assert_allclose(tiny.probabilities([result]), wanted, atol=2e-5)


@pytest.mark.parametrize("name", ["jev-35b", "gev"])
def test_the_head_stays_fp32_under_a_bf16_torso(decider, name):
    model, request = (
        decider(name, dtype="bf16"),
        {"state": "s", "questions": TEN, "images": [tiny.picture(40, 40)]},
    )
    assert {one.dtype for one in model.module.head.state_dict().values()} == {torch.float32}
    assert model.module.torso.model.dtype == torch.bfloat16
    tiny.assert_same_answers([model.decide(**request)], [decider(name).decide(**request)], 0.15)


def test_experts_are_not_exported(checkpoint, tmp_path):
    with pytest.raises(jevref.CheckpointError, match="mixture of experts"):
        jevref_export.export(checkpoint("jev-35b"), tmp_path / "out")


@pytest.mark.parametrize("name", ["jev-35b", "kev", "strands", "clef", "vega", "laya"])
def test_a_device_map_changes_no_answer(decider, name):
    got, wanted = (decider(name, **one).decide("s", TEN) for one in ({"device_map": "auto"}, {}))
    tiny.assert_same_answers([got], [wanted])


@pytest.mark.parametrize(
    ("name", "device_map", "words"),
    [
        ("kev", {"": "disk"}, "on the CPU or the disk"),
        ("kev", {"layers": "cpu"}, "no device for embed_tokens"),
        ("kev", "everywhere", "device_map is 'everywhere'"),
    ],
)
def test_a_device_map_that_cannot_work(checkpoint, name, device_map, words):
    with pytest.raises(jevref.CheckpointError, match=words):
        jevref.load(checkpoint(name), device_map=device_map)


def test_auto_takes_a_gpu_only_where_there_is_one(decider):
    assert decider("kev", device="auto").info.device.startswith("cuda") == torch.cuda.is_available()
