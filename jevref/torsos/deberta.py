"""DeBERTa-v2 and v3 on padded rows, with its two position terms as the bias of fused attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from jevref.network import Tensors
from jevref.torsos.plain import PlainTorso


class DebertaTorso(PlainTorso):
    plain = False

    @staticmethod
    def covers(config: Any) -> bool:
        """Whether it is laid out as v3 is."""
        return (
            config.model_type == "deberta-v2"
            and getattr(config, "relative_attention", False)
            and getattr(config, "share_att_key", False)
            and sorted(config.pos_att_type or ()) == ["c2p", "p2c"]
            and not getattr(config, "conv_kernel_size", 0)
        )

    def forward(self, inputs: Tensors, every_token: bool = False) -> Tensor:
        encoder, mask = self.model.encoder, inputs["attention_mask"]
        hidden = self.model.embeddings(input_ids=inputs["input_ids"], mask=mask)
        table = encoder.get_rel_embedding()[None]  # [1, buckets, width]
        middle = table.shape[1] // 2
        buckets = (encoder.get_rel_pos(hidden) + middle).clamp(0, 2 * middle - 1)  # [1, from, to]
        lowest = torch.finfo(hidden.dtype).min / 2  # leaves room for the scores
        padding = (1 - mask[:, None, None].to(hidden.dtype)) * lowest
        for layer in encoder.layer:
            attended = _attention(layer.attention.self, hidden, table, buckets, padding)
            hidden = layer.attention.output(attended, hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return hidden if every_token else hidden.flatten(0, 1)[inputs["reads"]]


def _attention(
    module: Any, hidden: Tensor, table: Tensor, buckets: Tensor, padding: Tensor
) -> Tensor:
    def by_head(tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (module.num_attention_heads, -1)).transpose(1, 2)

    query, key = by_head(module.query_proj(hidden)), by_head(module.key_proj(hidden))
    scale = (3 * query.shape[-1]) ** -0.5  # a score is the sum of three terms
    # These two depend on the weights alone, so an export holds them as constants.
    place_query, place_key = by_head(module.query_proj(table)), by_head(module.key_proj(table))
    index = buckets[None].expand(*query.shape[:2], -1, -1)
    to_places = (query @ place_key.mT).gather(-1, index)
    from_places = (place_query @ key.mT).gather(-2, index)
    bias = (to_places + from_places) * scale + padding  # [rows, heads, length, length]
    value = by_head(module.value_proj(hidden))
    attended = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
    return attended.transpose(1, 2).flatten(2)
