"""Tiny random checkpoints, and random requests for them."""

import base64
import io
import json
import random
import shutil
from itertools import product
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from PIL import Image
from tokenizers import decoders, models, pre_tokenizers, processors

CONFORMANCE = Path(__file__).parent / "conformance"
CHECKPOINTS = sorted(path.parent.name for path in CONFORMANCE.glob("*/checkpoint"))
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = [
    "the",
    "card",
    "was",
    "lost",
    "late",
    "refund",
    "broken",
    "café",
    "靴",
    "👟",
    "42",
    "a.b",
    "\n",
    "two",
    "",
    "spaces",
]
NOUL = {"q": {"type": "noul", "instructions": "Is it late?"}}
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.1,
}


def byte_tokenizer(specials, letters=4):
    """Byte-level BPE in which the two-letter labels of the first `letters` are single tokens."""
    merges = list(product(ascii_uppercase[:letters], ascii_uppercase))
    pieces = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = tokenizers.Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    return tokenizer


def save_chat_model(folder, model_type, **overrides):
    backend = byte_tokenizer(["<|end|>", "<|im_start|>", "<|im_end|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")
    tokenizer.chat_template = CHATML
    settings = {
        **SIZES,
        "vocab_size": len(tokenizer),
        "num_key_value_heads": 2,
        "head_dim": 32,  # not hidden_size / heads
        "max_position_embeddings": 4096,
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(model_type, **{**settings, **overrides})
    return save_model(folder, transformers.AutoModelForCausalLM, config, tokenizer)


def save_classifier(folder, model_type, labels, **overrides):
    backend = byte_tokenizer(["<s>", "<pad>", "</s>"])
    typed = model_type == "bert"
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> $B:1 </s>:1" if typed else "<s> $A </s> </s> $B </s>",
        special_tokens=[("<s>", 0), ("</s>", 2)],
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        model_input_names=["input_ids", "attention_mask"] + ["token_type_ids"] * typed,
        model_max_length=overrides.pop("model_max_length", 256),
    )
    settings = {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": 256,
        "pad_token_id": 1,
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
    }
    if model_type == "bart":
        stacks = product(
            ("encoder", "decoder"), {"layers": 2, "attention_heads": 4, "ffn_dim": 96}.items()
        )
        settings |= {f"{stack}_{key}": size for stack, (key, size) in stacks}
        settings |= {"d_model": 64, "init_std": 0.15}
    else:
        settings |= SIZES
    config = transformers.AutoConfig.for_model(model_type, **{**settings, **overrides})
    return save_model(folder, transformers.AutoModelForSequenceClassification, config, tokenizer)


def save_encoder(folder):
    """A bare ModernBERT, with the tokenizer of the Laya conformance checkpoint."""
    laya = CONFORMANCE / "laya/checkpoint"
    config = transformers.AutoConfig.from_pretrained(laya / "encoder")
    tokenizer = transformers.AutoTokenizer.from_pretrained(laya / "tokenizer")
    return save_model(folder, transformers.AutoModelForMaskedLM, config, tokenizer)


def save_model(folder, auto_class, config, tokenizer):
    torch.manual_seed(0)
    model = auto_class.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # norms and biases start as constants, which hide mix-ups
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


NLI_LABELS = ["contradiction", "neutral", "entailment"]
GEMMA = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 24,
    "global_head_dim": 48,
    "final_logit_softcapping": 3.0,
}
BUILDERS = {
    "llama": lambda folder: save_chat_model(folder, "llama", attention_bias=True),
    "qwen3": lambda folder: save_chat_model(
        folder,
        "qwen3",
        num_hidden_layers=3,
        use_sliding_window=True,
        sliding_window=24,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        rope_parameters={"rope_type": "default", "rope_theta": 777.0},
    ),
    "qwen2": lambda folder: save_chat_model(
        folder, "qwen2", use_sliding_window=True, sliding_window=24, max_window_layers=1
    ),
    # Irregular layers that end in DeltaNet, whose values have more heads than its keys.
    "qwen3.5": lambda folder: save_chat_model(
        folder,
        "qwen3_5_text",
        num_hidden_layers=4,
        layer_types=[f"{kind}_attention" for kind in ("linear", "full", "full", "linear")],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=16,
        linear_value_head_dim=24,
    ),
    "gemma4": lambda folder: save_chat_model(
        folder,
        "gemma4_text",
        **GEMMA,
        num_kv_shared_layers=2,
        hidden_size_per_layer_input=16,
        vocab_size_per_layer_input=400,
    ),
    # Its global layers have no v_proj.
    "gemma4-unified": lambda folder: save_chat_model(
        folder, "gemma4_unified_text", **GEMMA, attention_k_eq_v=True, num_global_key_value_heads=1
    ),
    # It has no packed path, and scales its logits.
    "granite": lambda folder: save_chat_model(folder, "granite", logits_scaling=0.5, head_dim=16),
    "bart": lambda folder: save_classifier(folder, "bart", NLI_LABELS),
    "bert": lambda folder: save_classifier(folder, "bert", ["ENTAILMENT", "NOT_ENTAILMENT"]),
}


def random_text(rng, most):
    return " ".join(["so", *rng.choices(WORDS, k=rng.randint(0, most))])


def random_question(rng, levels):
    kind = rng.choice(["noul", "choice", "score"])
    question = {"type": kind, "instructions": random_text(rng, 5)}
    texts = [f"{index} {random_text(rng, 2)}" for index in range(rng.randint(2, 6))]
    if kind == "choice":
        question["criteria"] = {f"k{i}": rng.choice([text, None]) for i, text in enumerate(texts)}
    elif kind == "score":
        question["criteria"] = [str(level) for level in range(levels)] if levels else texts
    return question


def random_requests(count, seed, words=40, name=None):
    """Requests that every family takes, or, given its `name`, that AutoTrust does."""
    levels = 6 if name in ("autotrust", "autotrust-vl") else None
    rng = random.Random(seed)
    requests = []
    for _ in range(count):
        text = random_text(rng, words)
        state = rng.choice([text, text, {"note": text}, [{"role": "user", "content": text}]])
        questions = {
            f"q{index}": random_question(rng, levels) for index in range(rng.randint(1, 4))
        }
        requests.append({"state": state, "questions": questions})
    return requests


def picture(width, height, seed=0):
    """Noise over a slope, so that no two patches are alike."""
    noise = np.random.default_rng(seed).integers(0, 128, (height, width, 3))
    return Image.fromarray((noise + np.linspace(0, 127, width)[:, None]).astype(np.uint8))


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def data_url(image):
    return f"data:image/png;base64,{base64.b64encode(encoded(image)).decode()}"


def probabilities(results):
    """Every probability of some results, in one array."""
    return np.array(
        [p for r in results for answer in r.answers.values() for p in answer.probabilities.values()]
    )


def assert_same_answers(got, wanted, tolerance=2e-5):
    got, wanted = probabilities(got), probabilities(wanted)
    assert len(wanted)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=False)


def copy_folder(source, parent):
    return Path(shutil.copytree(source, parent / "copy"))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def edit_tensors(path, edit):
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    edit(tensors)
    path.unlink()
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})


def write_lines(path, requests):
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path
