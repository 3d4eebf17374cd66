"""DeBERTa-v2 and v3 on padded rows, with its two position terms as the bias of fused attention."""

from typing import Any, NamedTuple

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
        # No bucket is further from the middle than its distance, so a short row needs few.
        reach = torch.sym_min(middle, hidden.shape[1])
        in_reach = torch.arange(2 * reach, device=hidden.device) + (middle - reach)
        buckets = (encoder.get_rel_pos(hidden) + middle).clamp(0, 2 * middle - 1) - (middle - reach)
        lowest = torch.finfo(hidden.dtype).min / 2  # leaves room for the scores
        padding = (1 - mask[:, None, None].to(hidden.dtype)) * lowest
        heads = encoder.layer[0].attention.self.num_attention_heads
        index = buckets[None].expand(hidden.shape[0], heads, -1, -1)  # [rows, heads, from, to]
        places = _Places(table, in_reach, index, padding)
        for layer in encoder.layer:
            attended = _attention(layer.attention.self, hidden, places)
            hidden = layer.attention.output(attended, hidden)
            if layer is encoder.layer[-1] and not every_token:
                hidden = hidden.flatten(0, 1)[inputs["reads"]][None]
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return hidden if every_token else hidden[0]


class _Places(NamedTuple):
    table: Tensor  # [1, buckets, width]
    in_reach: Tensor  # the buckets that these rows can use
    buckets: Tensor  # [rows, heads, length, length], into those
    padding: Tensor  # [rows, 1, 1, length]


def _attention(module: Any, hidden: Tensor, places: _Places) -> Tensor:
    def by_head(tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (module.num_attention_heads, -1)).transpose(1, 2)

    query, key = by_head(module.query_proj(hidden)), by_head(module.key_proj(hidden))
    scale = (3 * query.shape[-1]) ** -0.5  # a score is the sum of three terms
    # Up to the selection these depend on the weights alone, so an export holds them as constants.
    place_query, place_key = (
        by_head(project(places.table) * scale).index_select(2, places.in_reach)
        for project in (module.query_proj, module.key_proj)
    )
    to_places = (query @ place_key.mT).gather(-1, places.buckets)
    from_places = (place_query @ key.mT).gather(-2, places.buckets)
    bias = to_places + from_places + places.padding  # [rows, heads, length, length]
    value = by_head(module.value_proj(hidden))
    attended = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
    return attended.transpose(1, 2).flatten(2)
