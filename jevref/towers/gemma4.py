"""Gemma 4's tower: transformers' own forward. It runs in torch only."""

from typing import Any

from torch import nn
from transformers.models.gemma4 import modeling_gemma4

from jevref.checkpoint import Checkpoint
from jevref.network import Placement, Tensors
from jevref.weights.pretrained import model_from_tensors
from jevref.weights.tensors import make_head
from jevref.weights.text_model import read_part


class Gemma4Tower(nn.Module):
    def __init__(self, base: Checkpoint, config: Any, placement: Placement) -> None:
        super().__init__()
        tensors = read_part(base, "vision_tower", placement.dtype)
        self.model = model_from_tensors(config.vision_config, tensors, placement.dtype, base)
        self.embedder = make_head(
            lambda: modeling_gemma4.Gemma4MultimodalEmbedder(
                config.vision_config, config.text_config
            ),
            read_part(base, "embed_vision", placement.dtype),
            base,
        )

    def forward(self, inputs: Tensors) -> Tensors:
        pooled = self.model(
            pixel_values=inputs["pixel_values"], pixel_position_ids=inputs["image_position_ids"]
        )
        return {"features": self.embedder(inputs_embeds=pooled.last_hidden_state.float())}
