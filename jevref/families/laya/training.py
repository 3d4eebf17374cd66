"""Writes Laya checkpoints. The encoder is saved whole, with any LoRA merged into it."""

from pathlib import Path
from typing import Any

import torch
import transformers

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.laya.head import LayaHead
from jevref.families.laya.prompt import option_order
from jevref.families.laya.settings import CONFIG_FILE
from jevref.training import copy_files, save_json, save_tensors
from jevref.weights.pretrained import read_config, read_model, read_tokenizer

__all__ = ["option_order", "save", "start"]

_NEW = {"head_layers": 2, "max_len": 512, "head_max_len": 192, "act_costs": {"escalate": 0.5}}
_OTHER_HEADS = ("head.", "decoder.", "classifier.")


def start(torso: Checkpoint, folder: Path) -> None:
    if (kind := read_config(torso).model_type) != "modernbert":
        raise CheckpointError(f"{torso} is a {kind} model, and laya needs ModernBERT or mmBERT.")
    encoder = read_model(transformers.AutoModel, torso, torch.float32, skip=_OTHER_HEADS)
    head = LayaHead(encoder.config.hidden_size, layers=2, actions=2)
    with torch.no_grad():
        # The blocks start by changing nothing, so that the scorer sees the encoder from step one.
        for name, weight in head.named_parameters():
            if any(part in name for part in ("type_emb", "out_proj", "linear2", "act_head.2")):
                weight.zero_()
        head.get_parameter("act_head.2.bias")[0] = 10  # no label trains it: always answer
    encoder.config.save_pretrained(folder / "encoder")
    read_tokenizer(torso)[1].save_pretrained(folder / "tokenizer")
    save_json(folder / CONFIG_FILE, {"encoder": torso.label, **_NEW})
    _save_weights(encoder, head, folder)


def save(source: Checkpoint, network: Any, adapted: Any, folder: Path) -> None:
    copy_files(source.inside("encoder"), folder / "encoder", ["config.json"])
    copy_files(source.inside("tokenizer"), folder / "tokenizer")
    uncalibrated = {"temperature": [1.0] * 3, "temperature_by_options": {}}
    save_json(folder / CONFIG_FILE, source.json(CONFIG_FILE) | uncalibrated)
    encoder = network.torso.model if adapted is None else adapted.merge_and_unload()
    _save_weights(encoder, network.head, folder)


def _save_weights(encoder: Any, head: LayaHead, folder: Path) -> None:
    unread = {"temperature": torch.ones(3)}  # the maker's loader expects it
    parts = encoder.state_dict(prefix="encoder."), head.state_dict(), unread
    save_tensors(folder / "model.safetensors", *parts)
