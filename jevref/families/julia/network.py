"""Laya's network, less the act head, which Julia stores but never reads."""

from pydantic import NonNegativeInt

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.julia.settings import CONFIG_FILE, HEAD_MAX_LENGTH, JuliaSettings
from jevref.families.laya.network import LayaNetwork, read_encoder_files, read_network
from jevref.network import Description, Placement
from jevref.settings import ConfigFile


class _JuliaConfig(ConfigFile):
    format_version: int | None = None
    architecture: str = "JuliaDecisionModel"
    head_layers: NonNegativeInt = 2


def describe(checkpoint: Checkpoint) -> Description[JuliaSettings]:
    julia = _JuliaConfig.read(checkpoint, CONFIG_FILE)
    julia.require("format_version", 1)
    julia.require("architecture", "JuliaDecisionModel")
    if checkpoint.has("quantization.json"):
        raise CheckpointError(
            f"{checkpoint} has a quantization.json, a layout that jevref does not implement. "
            "Use the float release."
        )
    config, tokenizer, of_encoder = read_encoder_files(checkpoint)
    settings = JuliaSettings.gather(
        checkpoint,
        max_length=of_encoder["position_limit"],
        head_max_length=HEAD_MAX_LENGTH,
        **of_encoder,
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[JuliaSettings], placement: Placement
) -> LayaNetwork:
    layers = _JuliaConfig.read(checkpoint, CONFIG_FILE).head_layers
    return read_network(checkpoint, description.config, layers, None, placement)
