"""Laya's encoder and head, which share one weights file."""

from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.families.laya.head import LayaHead
from jevref.families.laya.settings import CONFIG_FILE, MARKER_TOKENS, AgentConfig, LayaSettings
from jevref.heads import HeadOnTorso
from jevref.network import Description, Placement, Tensors
from jevref.settings import Sourced
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.weights.pretrained import model_from_tensors, read_config, read_named_tokens
from jevref.weights.tensors import make_head, read_safetensors, take_prefixed


class LayaNetwork(HeadOnTorso):
    def forward(self, inputs: Tensors) -> Tensors:
        return self.head(self.torso(inputs, every_token=True).float(), inputs)


def describe(checkpoint: Checkpoint) -> Description[LayaSettings]:
    agent = AgentConfig.read(checkpoint, CONFIG_FILE)
    config, tokenizer, of_encoder = read_encoder_files(checkpoint)
    settings = LayaSettings.gather(checkpoint, **agent.settings(), **of_encoder)
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[LayaSettings], placement: Placement
) -> LayaNetwork:
    agent = AgentConfig.read(checkpoint, CONFIG_FILE)
    actions = len(agent.act_costs) + 1
    return read_network(checkpoint, description.config, agent.head_layers, actions, placement)


def read_encoder_files(checkpoint: Checkpoint) -> tuple[Any, Tokenizer, dict[str, Sourced]]:
    """The encoder's config and tokenizer, and the settings that come from them."""
    config = read_config(checkpoint.inside("encoder"))
    tokenizer, tokens = read_named_tokens(checkpoint.inside("tokenizer"), *MARKER_TOKENS)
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
