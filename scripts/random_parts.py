"""Random torsos at the published sizes, and a tokenizer for them. See random_checkpoint.py."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics
from string import ascii_uppercase
from typing import Any

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from jevref import training
from jevref.families.kev.prompt import DELIMITERS
from jevref.families.open_jev.prompt import MARKERS

REQUESTS = Path(__file__).parents[1] / "export/jevref_export/data/calibration.jsonl"
CHAT_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>", *DELIMITERS]
ENCODER_TOKENS = ["[PAD]", "[MASK]", *MARKERS]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}"
)


def _sizes(model_type: str, width: int, mlp: int, layers: int, heads: int, vocabulary: int) -> Any:
    return {
        "model_type": model_type,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": vocabulary,
    }


def _qwen3_5(width: int, mlp: int, layers: int, heads: int, keys: int, values: int) -> Any:
    return _sizes("qwen3_5_text", width, mlp, layers, heads, 248_320) | {
        "num_key_value_heads": keys,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": values,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "max_position_embeddings": 262_144,
    }


_ENCODER_IDS = {"pad_token_id": 0, "cls_token_id": 2, "sep_token_id": 6}
TORSOS = {
    "qwen3.5-0.8b": _qwen3_5(1024, 3584, 24, 8, 2, 16),
    "qwen3.5-2b": _qwen3_5(2048, 6144, 24, 8, 2, 16),
    "qwen3.5-4b": _qwen3_5(2560, 9216, 32, 16, 4, 32),
    "qwen3.5-9b": _qwen3_5(4096, 12_288, 32, 16, 4, 32),
    "qwen3-0.6b": _sizes("qwen3", 1024, 3072, 28, 16, 151_936)
    | {"num_key_value_heads": 8, "head_dim": 128},
    "gemma4-e2b": _sizes("gemma4_text", 1536, 6144, 35, 8, 262_144)
    | {
        "num_key_value_heads": 1,
        "num_kv_shared_layers": 20,
        "use_double_wide_mlp": True,
        "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
    },
    "smollm2-135m": _sizes("llama", 576, 1536, 30, 9, 49_152) | {"num_key_value_heads": 3},
    "modernbert-large": _sizes("modernbert", 1024, 2624, 28, 16, 50_368) | _ENCODER_IDS,
    "modernbert-base": _sizes("modernbert", 768, 1152, 22, 12, 50_368) | _ENCODER_IDS,
    "mmbert-base": _sizes("modernbert", 768, 1152, 22, 12, 256_000) | _ENCODER_IDS,
    "mmbert-small": _sizes("modernbert", 384, 1152, 22, 6, 256_000) | _ENCODER_IDS,
    "ettin-68m": _sizes("modernbert", 512, 768, 19, 8, 50_368) | _ENCODER_IDS,
    "ettin-17m": _sizes("modernbert", 256, 384, 7, 4, 50_368) | _ENCODER_IDS,
    "deberta-v3-large": _sizes("deberta-v2", 1024, 4096, 24, 16, 128_100)
    | {
        "relative_attention": True,
        "position_buckets": 256,
        "share_att_key": True,
        "pos_att_type": ["p2c", "c2p"],
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
    "bart-large": {
        "model_type": "bart",
        "vocab_size": 50_265,
        "pad_token_id": 0,
        "eos_token_id": 6,
    },
}


@dataclass(frozen=True)
class Parts:
    """A torso's config and tokenizer. Its weights are random unless `pretrained` names some."""

    config: Any
    tokenizer: Any
    pretrained: str | None = None

    @classmethod
    def random(cls, torso: str, layers: int | None, vocabulary: int | None) -> "Parts":
        sizes = dict(TORSOS[torso])
        decoder = sizes["model_type"] not in ("modernbert", "deberta-v2", "bart")
        tokenizer = _tokenizer(decoder)
        if layers:
            kept = {"layer_types": sizes.get("layer_types", [])[:layers], "num_kv_shared_layers": 0}
            sizes |= {key: value for key, value in kept.items() if key in sizes}
            bart = sizes["model_type"] == "bart"
            counts = ["encoder_layers", "decoder_layers"] if bart else ["num_hidden_layers"]
            sizes |= dict.fromkeys(counts, layers)
        if vocabulary:
            sizes["vocab_size"] = max(vocabulary, len(tokenizer))
        if sizes["model_type"] == "gemma4_text":
            sizes["vocab_size_per_layer_input"] = sizes["vocab_size"]
        config = transformers.AutoConfig.for_model(**sizes, tie_word_embeddings=True)
        return cls(config, tokenizer)

    @classmethod
    def published(cls, name: str) -> "Parts":
        config = transformers.AutoConfig.from_pretrained(name)
        return cls(config, transformers.AutoTokenizer.from_pretrained(name), name)

    @property
    def width(self) -> int:
        return self.config.hidden_size

    def model(self, auto_class: Any = transformers.AutoModel) -> Any:
        if self.pretrained:
            return auto_class.from_pretrained(self.pretrained)
        # As most makers publish theirs.
        dtype = torch.bfloat16 if self.tokenizer.chat_template else torch.float32
        return auto_class.from_config(self.config, dtype=dtype)

    def save(self, folder: Path, auto_class: Any = transformers.AutoModel) -> Any:
        """Write a transformers folder, and return its model."""
        model = self.model(auto_class)
        model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        return model


def save_json(path: Path, **content: Any) -> None:
    training.save_json(path, content)


def save_lora(folder: Path, model: Any, rank: int, with_output: bool = False) -> None:
    """An adapter on every linear layer of a base model, as peft writes one."""
    shapes = {
        name: module.weight.shape
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and name.startswith("layers.")
    }
    if with_output:
        shapes["lm_head"] = model.get_input_embeddings().weight.shape
    tensors = {}
    for name, (outputs, inputs) in shapes.items():
        tensors[f"base_model.model.{name}.lora_A.weight"] = torch.randn(rank, inputs) * 0.02
        tensors[f"base_model.model.{name}.lora_B.weight"] = torch.randn(outputs, rank) * 0.02
    training.save_tensors(folder / "adapter_model.safetensors", tensors)
    targets = sorted({name.rpartition(".")[2] for name in shapes})
    save_json(
        folder / "adapter_config.json",
        peft_type="LORA",
        r=rank,
        lora_alpha=2 * rank,
        target_modules=targets,
    )


def _tokenizer(decoder: bool) -> Any:
    """Byte-level BPE, trained on Python's help texts and the bundled calibration requests.

    English then has about as many tokens as under a real tokenizer, with nothing to download.
    """
    labels = ["".join(pair) for pair in product(ascii_uppercase, repeat=2)]
    requests = REQUESTS.read_text(encoding="utf-8").splitlines()
    backend = tokenizers.Tokenizer(models.BPE())
    pieces = pre_tokenizers.Split(tokenizers.Regex(r"\n+| ?\p{L}+|\d| ?[^\s\w]+"), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pieces, as_bytes])
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=12_000,
        special_tokens=CHAT_TOKENS if decoder else ENCODER_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([*topics.values(), *requests * 3, *labels * 20], trainer)
    if decoder:
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token="<|endoftext|>", chat_template=CHAT_TEMPLATE
        )
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B [SEP]",
        special_tokens=[(token, backend.token_to_id(token)) for token in ("[CLS]", "[SEP]")],
    )
    named = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "mask", "cls", "sep")}
    inputs = ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, **named
    )
