#!/usr/bin/env python3
"""Write a random checkpoint of any family, at its real size and in its published layout.

    python scripts/random_checkpoint.py kev exports/kev-0.8b
    python scripts/random_checkpoint.py kev exports/kev-small --torso qwen3-0.6b --layers 4
    python scripts/random_checkpoint.py laya exports/mine --pretrained answerdotai/ModernBERT-base

It measures time, memory and size. Its answers mean nothing.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
import transformers

import jevref
from jevref.families.bekko.head import BekkoHeads
from jevref.families.clef.head import JointSchemaHead
from jevref.families.decision2.head import CandidateHead
from jevref.families.laya.head import LayaHead
from jevref.families.open_jev.head import SpanMatcher
from jevref.families.vega.adapters import TARGETS, GatedAdapter
from jevref.families.vega.engine import Engine, EngineSizes
from jevref.families.vega.features import Pooler
from jevref.heads import PointerHead
from jevref.letters import find_labels
from jevref.tokenizer import Tokenizer
from jevref.training import save_tensors
from random_parts import REQUESTS, TORSOS, Parts, save_json, save_lora


def kev(folder: Path, parts: Parts) -> None:
    save_lora(folder, parts.save(folder / "base"), rank=16)
    parts.tokenizer.save_pretrained(folder)
    head = PointerHead(parts.width, 256).state_dict()
    torch.save({"base": "base", "head": head}, folder / "head.pt")


def strands(folder: Path, parts: Parts) -> None:
    save_lora(folder / "lora", parts.save(folder / "base"), rank=16)
    parts.tokenizer.save_pretrained(folder)
    head = PointerHead(parts.width, 256, normed=True)
    save_tensors(folder / "head.safetensors", head.state_dict())
    save_json(folder / "strands_decider_config.json", base_model="base", head_type="pointer")


def decision2(folder: Path, parts: Parts) -> None:
    parts.save(folder / "backbone")
    parts.tokenizer.save_pretrained(folder)
    save_tensors(folder / "decision_head.safetensors", CandidateHead(parts.width, 256).state_dict())
    torso = "qwen3" if parts.config.model_type == "qwen3" else "qwen3.5"
    save_json(
        folder / "decision_config.json",
        prompt_version="decision2-segmented-options-global-query-v1",
        architecture=f"{torso}-text-endpoints-global-query-shared-bilinear-mlp",
    )
    save_json(folder / "MODEL_MANIFEST.json", profile="qwen-full", max_input_tokens=16_384)


def decision3(folder: Path, parts: Parts) -> None:
    parts.save(folder)
    codes = _labels(parts)
    save_tensors(folder / "readout.safetensors", {"weight": torch.randn(255, parts.width) * 0.02})
    save_json(
        folder / "decision_config.json",
        format_version=1,
        format_id="d3-code-readout-v1",
        attention_mode="noncausal_full_attention",
        codes=list(codes),
        token_ids=list(codes.values()),
    )


def clef(folder: Path, parts: Parts) -> None:
    parts.save(folder, transformers.AutoModelForCausalLM)
    sizes = {"width": 1024, "routing_layers": 2, "layers": 4, "heads": 16, "feedforward": 4096}
    head = JointSchemaHead(parts.width, **sizes)
    save_tensors(folder / "joint_head.safetensors", head.state_dict())
    save_json(folder / "joint_head_config.json", hidden_size=parts.width, **sizes)


def vega(folder: Path, parts: Parts) -> None:
    parts.save(folder / "base")
    taps = [max((parts.config.num_hidden_layers * tap) // 24 - 1, 0) for tap in (14, 20)]
    sizes = EngineSizes(parts.width, taps, taps[1:], 64, 256, 2048, 12, 0.5, 0.01, memory_chunks=16)
    engine, pooler = Engine(sizes), Pooler(sizes, parts.width, ported=False)
    save_tensors(folder / "engine.safetensors", engine.state_dict(), pooler.state_dict())
    targets = {target: engine.get_submodule(target) for target in TARGETS}
    calibration = {"theta": [[0.0] * 5] * 3}
    for name in ("first", "second"):
        adapter = GatedAdapter(targets, parts.width, rank=32, alpha=64)
        save_tensors(folder / f"adapters/{name}.safetensors", adapter.state_dict())
        save_json(
            folder / f"adapters/{name}.json",
            name=name,
            rank=32,
            alpha=64,
            gate_trained=True,
            calibration=calibration,
        )
    save_json(
        folder / "vega_config.json",
        **asdict(sizes),
        backbone="base",
        n_layers=parts.config.num_hidden_layers,
        max_len=73_728,
        opt_max_tokens=32,
        query_first_max_state=4096,
        memory_min_tokens=128,
        calibration=calibration,
    )


def autotrust(folder: Path, parts: Parts) -> None:
    model = parts.save(folder, transformers.AutoModelForCausalLM)
    save_lora(folder / "adapter_vllm", model.model, rank=32, with_output=True)
    words = [parts.tokenizer.encode(word)[0] for word in ("false", "true", *"012345")]
    save_json(
        folder / "adapter_vllm/decision_head.json",
        verbalizer_ids=[*words, *_labels(parts).values()][:24],
        bias=[0] * 24,
        slots={"ranges": {"noul": [0, 2], "score": [2, 8], "choice": [8, 24]}},
    )
    save_json(folder / "calibration.json", per_kind={"noul": 1, "choice": 1, "score": 1})


def labels(folder: Path, parts: Parts) -> None:
    parts.save(folder, transformers.AutoModelForCausalLM)


def nli(folder: Path, parts: Parts) -> None:
    parts.config.id2label = dict(enumerate(["contradiction", "neutral", "entailment"]))
    parts.config.label2id = {label: index for index, label in parts.config.id2label.items()}
    parts.save(folder, transformers.AutoModelForSequenceClassification)


def open_jev(folder: Path, parts: Parts) -> None:
    parts.save(folder)
    save_tensors(folder / "head.safetensors", SpanMatcher(parts.width).state_dict())
    save_json(folder / "open_jev_config.json", pool="span", max_state_tokens=256, max_len=512)


def bekko(folder: Path, parts: Parts) -> None:
    module, tasks = folder / "0_BekkoInference", ["choice", "noul", "score"]
    encoder = parts.model().state_dict(prefix="encoder.backbone.")
    save_tensors(module / "model.safetensors", encoder, BekkoHeads(parts.width, tasks).state_dict())
    parts.config.to_json_file(module / "backbone_config.json")
    parts.tokenizer.save_pretrained(module / "tokenizer")
    save_json(module / "inference_config.json", tasks=tasks)


def julia(folder: Path, parts: Parts) -> None:
    save_json(folder / "julia_config.json", format_version=1, head_layers=2)
    _typed_head(folder, parts)


def laya(folder: Path, parts: Parts) -> None:
    save_json(folder / "rl_agent_config.json", head_layers=2, max_len=512, head_max_len=192)
    _typed_head(folder, parts)


def _typed_head(folder: Path, parts: Parts) -> None:
    parts.config.save_pretrained(folder / "encoder")
    parts.tokenizer.save_pretrained(folder / "tokenizer")
    encoder, head = parts.model().state_dict(prefix="encoder."), LayaHead(parts.width, 2, 2)
    save_tensors(folder / "model.safetensors", encoder, head.state_dict())
    if parts.pretrained:
        # A new head gives every option about the same logit, which would hide any drift.
        head.get_parameter("scorer.3.weight").data /= _spread_of_logits(folder)
        save_tensors(folder / "model.safetensors", encoder, head.state_dict())


def _spread_of_logits(folder: Path) -> float:
    """Their standard deviation within a question."""
    requests = map(json.loads, REQUESTS.read_text(encoding="utf-8").splitlines()[:16])
    with jevref.load(folder) as decider:
        answers = [a for result in decider.decide_many(requests) for a in result.answers.values()]
    return float(np.sqrt(np.mean([np.var([*answer.logits.values()]) for answer in answers])))


def _labels(parts: Parts) -> dict[str, int]:
    tokenizer = Tokenizer(parts.tokenizer.backend_tokenizer.to_str())
    return find_labels(tokenizer, 255, lambda *_: True)


# Each family's writer, and the torsos that it is published on. The first is the default.
_QWEN3_5 = ("qwen3.5-0.8b", "qwen3.5-2b", "qwen3.5-4b", "qwen3.5-9b")
FAMILIES: dict[str, tuple[Callable[[Path, Parts], None], tuple[str, ...]]] = {
    "autotrust": (autotrust, _QWEN3_5[::-1]),
    "bekko": (bekko, ("ettin-68m", "ettin-17m", "modernbert-large", "modernbert-base")),
    "clef": (clef, ("qwen3-0.6b", *_QWEN3_5)),
    "decision2": (decision2, (*_QWEN3_5, "qwen3-0.6b")),
    "decision3": (decision3, _QWEN3_5),
    "julia": (julia, ("mmbert-small",)),
    "kev": (kev, (*_QWEN3_5, "qwen3-0.6b")),
    "labels": (labels, ("smollm2-135m", "qwen3-0.6b", *_QWEN3_5, "gemma4-e2b")),
    "laya": (laya, ("modernbert-large", "mmbert-base", "modernbert-base")),
    "nli": (nli, ("bart-large", "deberta-v3-large")),
    "open-jev": (open_jev, ("deberta-v3-large",)),
    "strands": (strands, ("qwen3.5-2b", "qwen3.5-0.8b", "gemma4-e2b")),
    "vega": (vega, _QWEN3_5),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--torso", choices=TORSOS, help="by default the family's usual one")
    parser.add_argument("--layers", type=int, help="fewer than the real model has")
    parser.add_argument("--vocabulary", type=int, help="smaller than the real model's")
    parser.add_argument(
        "--pretrained", help="for laya, julia and bekko: a ModernBERT's own weights"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    write, torsos = FAMILIES[args.family]
    if args.torso not in (None, *torsos):
        parser.error(f"the torsos of {args.family} are: {', '.join(torsos)}")
    if args.pretrained and (write not in (laya, julia, bekko) or args.torso or args.layers):
        parser.error("--pretrained is for laya, julia and bekko, and sets the sizes itself")
    if args.output.exists():
        parser.error(f"{args.output} exists; give a new folder")

    torch.manual_seed(args.seed)
    if args.pretrained:
        parts = Parts.published(args.pretrained)
    else:
        parts = Parts.random(args.torso or torsos[0], args.layers, args.vocabulary)
    args.output.mkdir(parents=True)
    write(args.output, parts)


if __name__ == "__main__":
    main()
