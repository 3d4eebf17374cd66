"""Tiny random checkpoints that take images, and those with experts."""

import json
import shutil
from itertools import product
from pathlib import Path
from string import ascii_uppercase

import safetensors.torch
import torch
import transformers

import tiny

LABELS = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))][:256]
SIDES_AND_LEVELS = "ft012345"
QWEN = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
GEMMA = ["<|image>", "<|image|>", "<image|>", "<bos>"]
_FEW_PIXELS = {"shortest_edge": 1024, "longest_edge": 16384}
PROCESSOR = tiny.CONFORMANCE / "vega/checkpoint/base/preprocessor_config.json"


def _save(folder, model_type, specials, text, **config):
    backend = tiny.byte_tokenizer(["<|end|>", "<|im_start|>", "<|im_end|>", *specials], letters=9)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")
    tokenizer.chat_template = tiny.CHATML
    text = (
        tiny.SIZES | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": 32} | text
    )
    config = transformers.AutoConfig.for_model(
        model_type, text_config=text, image_token_id=4, **config
    )
    tiny.save_model(folder, transformers.AutoModelForImageTextToText, config, tokenizer)
    return tokenizer


def _save_head(folder, tokenizer, choices, **more):
    ids = tokenizer.convert_tokens_to_ids([*SIDES_AND_LEVELS, *LABELS[:choices]])
    ranges = {"noul": [0, 2], "score": [2, 8], "choice": [8, 8 + choices]}
    head = {
        "verbalizer_ids": ids,
        "bias": torch.randn(len(ids)).tolist(),
        "slots": {"ranges": ranges},
    }
    (folder / "adapter_vllm").mkdir()
    (folder / "adapter_vllm/decision_head.json").write_text(json.dumps(head | more))
    (folder / "calibration.json").write_text(json.dumps({"per_kind": {"noul": 1, "choice": 1}}))


def save_qwen_experts(folder):
    text = {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 24,
        "shared_expert_intermediate_size": 40,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [3, 3, 2],
        },
    }
    vision = {
        "depth": 2,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_heads": 2,
        "patch_size": 8,
    }
    vision |= {"out_hidden_size": 64, "num_position_embeddings": 25, "initializer_range": 0.1}
    tokens = {"vision_start_token_id": 3, "vision_end_token_id": 5, "video_token_id": 6}
    _save(folder, "qwen3_5_moe", QWEN, text, vision_config=vision, **tokens)
    tiny.edit_json(Path(shutil.copy(PROCESSOR, folder)), size=_FEW_PIXELS)
    return folder


def save_jev_35b(folder):
    _save_head(
        folder,
        transformers.AutoTokenizer.from_pretrained(save_qwen_experts(folder)),
        256,
        merged=True,
    )
    return folder


def save_gev(folder):
    text = tiny.GEMMA | {
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 2,
        "moe_intermediate_size": 24,
        "use_bidirectional_attention": "vision",
    }
    vision = tiny.SIZES | {
        "num_key_value_heads": 4,
        "head_dim": 16,
        "patch_size": 4,
        "position_embedding_size": 128,
    }
    tokenizer = _save(
        folder, "gemma4", GEMMA, text, vision_config=vision, boi_token_id=3, eoi_token_id=5
    )
    processor = {"image_processor": {"patch_size": 4, "max_soft_tokens": 70}}
    (folder / "processor_config.json").write_text(json.dumps(processor))
    _save_head(folder, tokenizer, 16, prefix_token=6)

    # As published, it also adapts a v_proj that the global layers lack.
    layers, tensors = "model.language_model.layers", {}
    for module, rows in [
        ("lm_head", len(tokenizer)),
        (f"{layers}.0.mlp.up_proj", 96),
        (f"{layers}.1.self_attn.k_proj", 48),
    ]:
        down, up = 0.1 * torch.randn(2, 64), 0.1 * torch.randn(rows, 2)
        for name in {module, module.replace("k_proj", "v_proj")}:
            tensors[f"base_model.model.{name}.lora_A.weight"] = down.clone()
            tensors[f"base_model.model.{name}.lora_B.weight"] = up.clone()
    safetensors.torch.save_file(tensors, folder / "adapter_vllm/adapter_model.safetensors")
    targets = ["0.mlp.up_proj", "1.self_attn.k_proj", "1.self_attn.v_proj", "lm_head"]
    lora = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": targets}
    (folder / "adapter_vllm/adapter_config.json").write_text(json.dumps(lora))
    return folder


def save_strands(folder):
    """The conformance checkpoint, whose base has a tower and lacks only a processor."""
    shutil.copytree(tiny.CONFORMANCE / "strands/checkpoint", folder, dirs_exist_ok=True)
    tiny.edit_json(Path(shutil.copy(PROCESSOR, folder / "base")), patch_size=4, size=_FEW_PIXELS)
    return folder


BUILDERS = {
    "qwen3.5-experts": save_qwen_experts,
    "jev-35b": save_jev_35b,
    "gev": save_gev,
    "strands-vl": save_strands,
}
