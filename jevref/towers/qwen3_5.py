"""Qwen3.5's tower, with every size taken from its inputs so that it can be traced."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from jevref.checkpoint import Checkpoint
from jevref.network import Placement, Tensors
from jevref.packing import BLOCK_QUERIES
from jevref.torsos.ops import Queries, Reach, Rotary, attend
from jevref.torsos.past import Past
from jevref.weights.pretrained import model_from_tensors
from jevref.weights.text_model import read_part


class Qwen35Tower(nn.Module):
    def __init__(self, base: Checkpoint, config: Any, placement: Placement) -> None:
        super().__init__()
        tensors = read_part(base, "visual", placement.dtype)
        name = "Qwen3_5MoeVisionModel" if "moe" in config.model_type else "Qwen3_5VisionModel"
        self.model = model_from_tensors(
            config.vision_config,
            tensors,
            placement.dtype,
            base,
            model_class=getattr(transformers, name),
        )
        self.plain = placement.plain

    def forward(self, inputs: Tensors) -> Tensors:
        """`pixel_values` [patches, pixels] and `grid` [2], to `features` [tokens, width]."""
        model, grid = self.model, inputs["grid"]
        pixels = inputs["pixel_values"].to(model.dtype)
        if self.plain:
            return {
                "features": model(
                    pixels, functional.pad(grid, (1, 0), value=1)[None]
                ).pooler_output.float()
            }
        patches, projection = (
            torch.arange(pixels.shape[0], device=grid.device),
            model.patch_embed.proj,
        )
        places = _places(patches, grid, model.spatial_merge_size)
        hidden = functional.linear(pixels, projection.weight.flatten(1), projection.bias)
        hidden = (hidden + _interpolated(model.pos_embed, places, grid).to(hidden.dtype))[None]

        size = model.config.hidden_size // model.config.num_heads
        base = (getattr(model.config, "rope_parameters", None) or {}).get("rope_theta", 10_000.0)
        rates = 1 / base ** (torch.arange(0, size // 2, 2, device=grid.device) / (size // 2))
        angles = (places[..., None] * rates).flatten(1)[None]  # by row, and then by column
        rotary = Rotary(angles.cos(), angles.sin())
        firsts = patches[::BLOCK_QUERIES]
        count = torch.zeros_like(firsts) + grid[0] * grid[1]
        blocks = torch.stack(
            [firsts, torch.minimum(firsts + BLOCK_QUERIES, count), 0 * firsts, count], dim=1
        )
        queries = Queries(blocks, patches, patches, None, Past())
        for block in model.blocks:
            query, key, value = block.attn.qkv(block.norm1(hidden)).chunk(3, dim=-1)
            query, key = (rotary(one.float(), size).to(one.dtype) for one in (query, key))
            hidden = hidden + block.attn.proj(attend(query, key, value, queries, Reach(), size))
            hidden = hidden + block.mlp(block.norm2(hidden))
        return {"features": model.merger(hidden[0]).float()}


def _places(patches: Tensor, grid: Tensor, merge: int) -> Tensor:
    """[patches, 2]: row and column. Patches come square by square, as they will be merged."""
    squares, within, across = patches // merge**2, patches % merge**2, grid[1] // merge
    rows, columns = (
        squares // across * merge + within // merge,
        squares % across * merge + within % merge,
    )
    return torch.stack([rows, columns], dim=1)


def _interpolated(table: nn.Embedding, places: Tensor, grid: Tensor) -> Tensor:
    """The square table of positions, stretched bilinearly from corner to corner of the grid."""
    side = round(table.num_embeddings**0.5)
    exact = places * (side - 1) / (grid - 1).clamp(min=1)
    lower = exact.floor().long()
    ends = torch.stack([lower, (lower + 1).clamp(max=side - 1)], dim=2)  # [patches, axis, 2]
    shares = torch.stack([1 - (exact - lower), exact - lower], dim=2)
    corners = (ends[:, 0, :, None] * side + ends[:, 1, None]).flatten(1)
    weights = (shares[:, 0, :, None] * shares[:, 1, None]).flatten(1)
    return (table(corners) * weights[..., None]).sum(1)
