"""A merged Qwen checkpoint under the joint schema head, which also reads the output matrix."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.clef.head import JointSchemaHead, Schema
from jevref.families.clef.settings import CONFIG_FILE, WINDOW, ClefSettings
from jevref.heads import HeadOnTorso
from jevref.images.sources import MAX_IMAGES
from jevref.network import Description, Placement, Tensors
from jevref.settings import ConfigFile
from jevref.torsos import Torso, make_torso
from jevref.torsos.ops import span_means
from jevref.towers import describe_vision, with_tower
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import read_head
from jevref.weights.text_model import position_limits, read_text_config, read_text_model_and_output


class ClefNetwork(HeadOnTorso):
    """Gives `logits` [rows, options], with a row's questions one after another."""

    head: JointSchemaHead

    def __init__(self, torso: Torso, head: JointSchemaHead, output: Tensor) -> None:
        super().__init__(torso, head)
        self.output = output if isinstance(output, nn.Parameter) else nn.Parameter(output)

    def forward(self, inputs: Tensors) -> Tensors:
        hidden = self.head.hidden_norm(self.torso(inputs).float())  # [reads, width]
        option_ids = inputs["input_ids"].flatten()[inputs["reads"][inputs["options"]]]
        lexical = (
            nn.functional.embedding(option_ids.to(self.output.device), self.output)
            .float()
            .to(hidden.device)
        )
        in_order = torch.arange(option_ids.shape[0], device=option_ids.device)
        schema = Schema(
            tokens=hidden[inputs["tokens"]],
            tokens_mask=inputs["tokens_mask"],
            last=hidden[inputs["last"]],
            questions=span_means(hidden, inputs, "questions"),
            questions_mask=inputs["questions_mask"],
            types=inputs["types"],
            options=span_means(hidden, inputs, "options"),
            options_mask=inputs["options_mask"],
            lexical=span_means(lexical, inputs, "options", in_order),
            owners=inputs["owners"],
        )
        return {"logits": self.head(schema)}


class _HeadConfig(ConfigFile):
    hidden_size: PositiveInt
    width: PositiveInt
    routing_layers: NonNegativeInt
    layers: NonNegativeInt
    heads: PositiveInt
    feedforward: PositiveInt


def describe(checkpoint: Checkpoint) -> Description[ClefSettings]:
    torso = checkpoint.json("config.json").get("model_type")
    if torso not in ("qwen3", "qwen3_5", "qwen3_5_text"):
        raise CheckpointError(
            f"{checkpoint} has a {torso} torso, and jevref implements clef only on Qwen3 and "
            "Qwen3.5. Use the maker's runtime."
        )
    config = read_text_config(checkpoint)
    _HeadConfig.read(checkpoint, CONFIG_FILE).require("hidden_size", config.hidden_size)
    tokenizer, _ = read_tokenizer(checkpoint)
    vision = describe_vision(checkpoint, tokenizer, MAX_IMAGES)
    settings = ClefSettings.gather(checkpoint, **position_limits(config, WINDOW), **vision)
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[ClefSettings], placement: Placement
) -> ClefNetwork:
    sizes = _HeadConfig.read(checkpoint, CONFIG_FILE).model_dump()
    head = read_head(lambda: JointSchemaHead(**sizes), checkpoint, "joint_head.safetensors")
    model, output = read_text_model_and_output(checkpoint, placement.dtype, placement.device_map)
    network = ClefNetwork(
        make_torso(model, "causal", placement.plain), head, output.to(placement.dtype)
    )
    return with_tower(network, checkpoint, description.settings.vision, placement)
