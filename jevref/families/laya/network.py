"""Laya's encoder and head, which share one weights file."""

import math
from typing import Any

import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, validated
from jevref.families.laya.head import LayaHead
from jevref.families.laya.settings import CONFIG_FILE, LayaSettings
from jevref.network import Loaded, Network, Placement, Tensors
from jevref.questions import QUESTION_TYPES
from jevref.tokenizer import Tokenizer
from jevref.torsos import Torso, make_torso
from jevref.weights.pretrained import model_from_tensors, read_config
from jevref.weights.tensors import fill, read_safetensors


class LayaNetwork(Network):
    def __init__(self, torso: Torso, head: LayaHead) -> None:
        super().__init__()
        self.torso, self.head = torso, head
        self.layout, self.architecture = torso.layout, torso.architecture

    def forward(self, inputs: Tensors) -> Tensors:
        return self.head(self.torso(inputs, every_token=True).float(), inputs)


class _AgentConfig(BaseModel):
    head_layers: NonNegativeInt = 2
    max_len: PositiveInt = 512
    head_max_len: PositiveInt = 192
    act_costs: dict[str, Any] = {"escalate": 0.5}
    temperature: tuple[Any, Any, Any] = (1, 1, 1)
    temperature_by_options: dict[str, Any] | None = None
    option_layout: str = "sequential"


def load(checkpoint: Checkpoint, placement: Placement) -> Loaded:
    origin = f"{checkpoint}/{CONFIG_FILE}"
    agent = validated(_AgentConfig, checkpoint.json(CONFIG_FILE), origin)
    if agent.option_layout != "sequential":
        raise CheckpointError(
            f"{origin} has option_layout {agent.option_layout!r}, and jevref implements only "
            "'sequential'. Use the maker's runtime."
        )
    config = read_config(checkpoint.inside("encoder"))
    tokenizer = Tokenizer.from_file(checkpoint.path("tokenizer/tokenizer.json"))
    settings = LayaSettings.checked(
        origin,
        max_length=agent.max_len,
        position_limit=config.max_position_embeddings,
        head_max_length=agent.head_max_len,
        temperature=dict(zip(QUESTION_TYPES, map(_clamped, agent.temperature), strict=True)),
        temperature_by_options={
            key: _clamped(value) for key, value in (agent.temperature_by_options or {}).items()
        },
        **_marker_tokens(checkpoint, tokenizer),
    )

    origin = f"{checkpoint}/model.safetensors"
    tensors = read_safetensors(checkpoint, "model.safetensors")
    tensors.pop("temperature", None)  # a buffer from training, which inference never reads
    encoder = {
        name.removeprefix("encoder."): tensors.pop(name)
        for name in list(tensors)
        if name.startswith("encoder.")
    }
    model = model_from_tensors(config, encoder, placement.dtype, origin)
    with torch.device("meta"):
        head = LayaHead(config.hidden_size, agent.head_layers, len(agent.act_costs) + 1)
    fill(head, tensors, origin)
    torso = make_torso(model, causal=False, plain=placement.plain)
    return Loaded(LayaNetwork(torso, head), tokenizer, settings)


def _marker_tokens(checkpoint: Checkpoint, tokenizer: Tokenizer) -> dict[str, str]:
    """By name from the tokenizer's config: the ids in some encoders' configs are wrong."""
    named = checkpoint.json("tokenizer/tokenizer_config.json")
    tokens = {}
    for role in ("cls_token", "sep_token", "mask_token"):
        match named.get(role):
            case str(token) | {"content": str(token)}:
                tokenizer.token_id(token)
                tokens[role] = token
            case _:
                raise CheckpointError(f"The tokenizer_config.json of {checkpoint} lacks {role}.")
    return tokens


def _clamped(temperature: Any) -> float:
    """As the maker's runtime reads it: one published bucket holds 0.1, and is run at 0.5."""
    if not isinstance(temperature, int | float) or not math.isfinite(temperature):
        return 1.0
    return min(max(temperature, 0.5), 5.0)
