"""Writes Kev checkpoints: `head.pt`, beside an adapter or the torso's full weights."""

from pathlib import Path
from typing import Any

import torch

from jevref.checkpoint import Checkpoint
from jevref.families.kev.network import open_head_file
from jevref.heads import PointerHead
from jevref.training import copy_files, name_of_base
from jevref.training import in_request_order as option_order
from jevref.weights.adapters import save_lora
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import read_pickle
from jevref.weights.text_model import read_text_config, text_model_outline

__all__ = ["option_order", "save", "start"]

_HEAD_WIDTH = 256


def start(torso: Checkpoint, folder: Path) -> None:
    config, base = read_text_config(torso), name_of_base(torso, None, folder)
    read_tokenizer(torso)[1].save_pretrained(folder)
    save_lora(folder, text_model_outline(config), None, None, base)
    head = PointerHead(config.hidden_size, _HEAD_WIDTH).state_dict()
    about = {"base": base, "base_revision": torso.revision, "head_dim": _HEAD_WIDTH}
    torch.save({**about, "head": head, "weights": "lora"}, folder / "head.pt")


def save(source: Checkpoint, network: Any, adapted: Any, folder: Path) -> None:
    saved, base = open_head_file(source)
    content: dict[str, Any] = {
        **read_pickle(source, "head.pt"),
        "head": network.head.state_dict(),
        "temperature": 1.0,
    }
    copy_files(source, folder)
    if saved.weights == "full":
        model = network.torso.model if adapted is None else adapted.merge_and_unload()
        model.save_pretrained(folder)
        content["weights_dtype"] = "fp32"
    else:
        content |= {"base": name_of_base(base, source, folder), "base_revision": base.revision}
        if content["base"] == "base":
            content["base_revision"] = None
        lora = save_lora(folder, network.torso.model, source, adapted, content["base"])
        content["lora"] = lora["rank"]
    torch.save(content, folder / "head.pt")
