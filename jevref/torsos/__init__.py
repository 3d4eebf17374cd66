"""Torsos: transformers modules, taught to run a packed plan where an architecture has a file."""

from typing import Any

from jevref.torsos.base import PlainTorso, Torso, plain_layout, rotary_depends_on_length
from jevref.torsos.llama import LlamaTorso
from jevref.torsos.modernbert import ModernBertTorso

__all__ = ["Torso", "can_pack", "make_torso", "plain_layout"]

_PACKED: dict[str, type[Torso]] = {
    "llama": LlamaTorso,
    "modernbert": ModernBertTorso,
    "qwen3": LlamaTorso,
}


def can_pack(model: Any) -> bool:
    """Whether a transformers model has a packed path."""
    return model.config.model_type in _PACKED and not rotary_depends_on_length(model.config)


def make_torso(model: Any, *, causal: bool, plain: bool) -> Torso:
    """Wrap a transformers base model. `causal` says whether all of its layers are."""
    torso = _PACKED[model.config.model_type] if can_pack(model) and not plain else PlainTorso
    return torso(model, causal)
