"""Writes Strands checkpoints: the config, the head, and an adapter on the base if it has one."""

from pathlib import Path
from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.families.strands.network import open_config
from jevref.families.strands.settings import CONFIG_FILES
from jevref.heads import PointerHead
from jevref.training import copy_files, name_of_base, save_json, save_tensors
from jevref.training import in_request_order as option_order
from jevref.weights.adapters import save_lora
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.text_model import read_text_config

__all__ = ["option_order", "save", "start"]

_POINTER_WIDTH, _MAX_LENGTH = 256, 4096


def start(torso: Checkpoint, folder: Path) -> None:
    config = read_text_config(torso)
    read_tokenizer(torso)[1].save_pretrained(folder)
    head = PointerHead(config.hidden_size, _POINTER_WIDTH, normed=True)
    save_tensors(folder / "head.safetensors", head.state_dict())
    content = {
        "base_model": name_of_base(torso, None, folder),
        "base_revision": torso.revision,
        "head_type": "pointer",
        "pointer_dim": _POINTER_WIDTH,
        "max_length": min(_MAX_LENGTH, config.max_position_embeddings),
        "use_lora": False,
        "torch_dtype": "float32",  # as it is trained; the maker would take bf16
        "force_bos": config.model_type.startswith("gemma"),
    }
    save_json(folder / CONFIG_FILES[0], content)


def save(source: Checkpoint, network: Any, adapted: Any, folder: Path) -> None:
    saved, base = open_config(source)
    name = name_of_base(base, source, folder)
    content: dict[str, Any] = source.json(next(filter(source.has, CONFIG_FILES))) | {
        "base_model": name,
        "base_revision": None if name == "base" else base.revision,
        "temperature": 1.0,
        "temperature_by_kind": {},
        "ordinal_smoothing": 0.0,  # the targets are not smoothed
    }
    if saved.use_lora or adapted is not None:
        earlier = source.inside("lora") if saved.use_lora else None
        lora = save_lora(folder / "lora", network.torso.model, earlier, adapted, name)
        content |= {"use_lora": True, "lora_r": lora["rank"], "lora_alpha": lora["rank"]}
        content["lora_targets"] = lora["targets"]
    copy_files(source, folder)
    save_tensors(folder / "head.safetensors", network.head.state_dict())
    save_json(folder / CONFIG_FILES[0], content)
