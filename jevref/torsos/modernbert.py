"""ModernBERT: attention both ways, in global and sliding layers with rotary bases of their own."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from jevref.network import Tensors
from jevref.torsos.base import PackedTorso
from jevref.torsos.ops import Queries, Reach, Rotary, attend


class ModernBertTorso(PackedTorso):
    def layer_outputs(self, inputs: Tensors, schedule: list[Queries]) -> Iterator[Tensor]:
        model, kinds = self.model, self.model.config.layer_types
        hidden = model.embeddings(inputs["input_ids"])  # [1, tokens, width]
        rotary = Rotary.by_layer_type(model, hidden, inputs)
        half_window = model.config.local_attention // 2
        reach = {"full_attention": Reach(), "sliding_attention": Reach(half_window, half_window)}
        for layer, kind, queries in zip(model.layers, kinds, schedule, strict=True):
            normed = layer.attn_norm(hidden)
            attended = _attention(layer.attn, normed, rotary[kind], queries, reach[kind])
            hidden = queries.select(hidden) + attended
            hidden = hidden + layer.mlp(layer.mlp_norm(hidden))
            yield hidden

    def final_norm(self, hidden: Tensor) -> Tensor:
        return self.model.final_norm(hidden)


def _attention(
    module: Any, hidden: Tensor, rotary: Rotary, queries: Queries, reach: Reach
) -> Tensor:
    query, key, value = module.Wqkv(hidden).chunk(3, dim=-1)
    size = module.head_dim
    query, key = rotary.at(queries)(queries.select(query), size), rotary(key, size)
    return module.Wo(attend(query, key, value, queries, reach, size))
