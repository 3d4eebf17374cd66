"""Llama; Qwen2, which adds sliding layers; and Qwen3, which adds norms on queries and keys."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from jevref.network import Tensors
from jevref.torsos.base import PackedTorso
from jevref.torsos.ops import Queries, Reach, Rotary, attend, rms_norm


class LlamaTorso(PackedTorso):
    def layer_outputs(self, inputs: Tensors, schedule: list[Queries]) -> Iterator[Tensor]:
        model = self.model
        hidden = self.embedded(inputs)  # [1, tokens, width]
        rotary = Rotary.of(model.rotary_emb, hidden, inputs["positions"][None])
        for layer, queries in zip(model.layers, schedule, strict=True):
            normed = _norm(layer.input_layernorm, hidden)
            hidden = queries.select(hidden) + _attention(layer.self_attn, normed, rotary, queries)
            hidden = hidden + layer.mlp(_norm(layer.post_attention_layernorm, hidden))
            yield hidden

    def final_norm(self, hidden: Tensor) -> Tensor:
        return _norm(self.model.norm, hidden)


def _attention(module: Any, hidden: Tensor, rotary: Rotary, queries: Queries) -> Tensor:
    query, key = module.q_proj(queries.select(hidden)), module.k_proj(hidden)
    if hasattr(module, "q_norm"):
        query, key = _norm(module.q_norm, query), _norm(module.k_norm, key)
    size = module.head_dim
    query, key = rotary.at(queries)(query, size), rotary(key, size)
    key, value = queries.with_past(module, key, module.v_proj(hidden))
    reach = Reach.causal(getattr(module, "sliding_window", None))
    return module.o_proj(attend(query, key, value, queries, reach, size))


def _norm(module: Any, hidden: Tensor) -> Tensor:
    return rms_norm(hidden, module.weight, module.variance_epsilon)
