"""Torsos: transformers modules, taught to run a packed plan where an architecture has a file."""

from typing import Any

from jevref.torsos.base import Attention, PackedTorso, Torso
from jevref.torsos.deberta import DebertaTorso
from jevref.torsos.gemma4 import Gemma4Torso
from jevref.torsos.llama import LlamaTorso
from jevref.torsos.modernbert import ModernBertTorso
from jevref.torsos.plain import PlainTorso, plain_layout, rotary_depends_on_length
from jevref.torsos.qwen3_5 import Qwen35Torso

__all__ = ["Torso", "can_pack", "make_torso", "plain_layout"]

_PACKED: dict[str, type[PackedTorso]] = {
    "gemma4_text": Gemma4Torso,
    "gemma4_unified_text": Gemma4Torso,
    "llama": LlamaTorso,
    "modernbert": ModernBertTorso,
    "qwen2": LlamaTorso,
    "qwen3": LlamaTorso,
    "qwen3_5_moe_text": Qwen35Torso,
    "qwen3_5_text": Qwen35Torso,
}


def can_pack(config: Any) -> bool:
    """Whether a text model with this transformers config has a packed path."""
    torso = _PACKED.get(config.model_type)
    return torso is not None and torso.covers(config) and not rotary_depends_on_length(config)


def make_torso(model: Any, attention: Attention, plain: bool) -> Torso:
    """Wrap a transformers base model."""
    if not plain and can_pack(model.config):
        return _PACKED[model.config.model_type](model, attention)
    fused = not plain and attention == "whole" and DebertaTorso.covers(model.config)
    return (DebertaTorso if fused else PlainTorso)(model, attention)
