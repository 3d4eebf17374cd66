"""Laya's encoder and head, which share one weights file."""

import math
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.families.laya.head import LayaHead
from jevref.families.laya.settings import CONFIG_FILE, LayaSettings
from jevref.heads import HeadOnTorso
from jevref.network import Description, Placement, Tensors
from jevref.questions import QUESTION_TYPES
from jevref.settings import ConfigFile, Sourced
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.weights.pretrained import model_from_tensors, read_config, read_named_tokens
from jevref.weights.tensors import make_head, read_safetensors, take_prefixed


class LayaNetwork(HeadOnTorso):
    def forward(self, inputs: Tensors) -> Tensors:
        return self.head(self.torso(inputs, every_token=True).float(), inputs)


class _AgentConfig(ConfigFile):
    head_layers: NonNegativeInt = 2
    max_len: PositiveInt = 512
    head_max_len: PositiveInt = 192
    act_costs: dict[str, Any] = {"escalate": 0.5}
    temperature: tuple[Any, Any, Any] = (1, 1, 1)
    temperature_by_options: dict[str, Any] | None = None
    option_layout: str = "sequential"


def describe(checkpoint: Checkpoint) -> Description[LayaSettings]:
    agent = _AgentConfig.read(checkpoint, CONFIG_FILE)
    agent.require("option_layout", "sequential")
    config, tokenizer, of_encoder = read_encoder_files(checkpoint)
    by_type = dict(zip(QUESTION_TYPES, map(_clamped, agent.temperature), strict=True))
    buckets = {key: _clamped(value) for key, value in (agent.temperature_by_options or {}).items()}
    settings = LayaSettings.gather(
        checkpoint,
        max_length=agent.source("max_len"),
        head_max_length=agent.source("head_max_len"),
        temperature=agent.source("temperature", by_type),
        temperature_by_options=agent.source("temperature_by_options", buckets),
        **of_encoder,
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[LayaSettings], placement: Placement
) -> LayaNetwork:
    agent = _AgentConfig.read(checkpoint, CONFIG_FILE)
    actions = len(agent.act_costs) + 1
    return read_network(checkpoint, description.config, agent.head_layers, actions, placement)


def read_encoder_files(checkpoint: Checkpoint) -> tuple[Any, Tokenizer, dict[str, Sourced]]:
    """The encoder's config and tokenizer, and the settings that come from them."""
    config = read_config(checkpoint.inside("encoder"))
    roles = "cls_token", "sep_token", "mask_token"
    tokenizer, tokens = read_named_tokens(checkpoint.inside("tokenizer"), *roles)
    origin = "encoder/config.json: max_position_embeddings"
    positions = Sourced(config.max_position_embeddings, origin)
    return config, tokenizer, {**tokens, "position_limit": positions}


def read_network(
    checkpoint: Checkpoint, config: Any, layers: int, actions: int | None, placement: Placement
) -> LayaNetwork:
    origin = f"{checkpoint}/model.safetensors"
    tensors = read_safetensors(checkpoint, "model.safetensors")
    tensors.pop("temperature", None)  # a buffer from training, which inference never reads
    if actions is None:
        take_prefixed(tensors, "act_head.")
    model = model_from_tensors(config, take_prefixed(tensors, "encoder."), placement.dtype, origin)
    head = make_head(lambda: LayaHead(config.hidden_size, layers, actions), tensors, origin)
    return LayaNetwork(make_torso(model, "whole", placement.plain), head)


def _clamped(temperature: Any) -> float:
    """As the maker's runtime reads it: one published bucket holds 0.1, and is run at 0.5."""
    if not isinstance(temperature, int | float) or not math.isfinite(temperature):
        return 1.0
    return min(max(temperature, 0.5), 5.0)
