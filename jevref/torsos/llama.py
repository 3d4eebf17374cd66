"""Llama, and Qwen3, which adds norms on queries and keys and optional sliding layers."""

from typing import Any

from torch import Tensor

from jevref.network import Tensors
from jevref.torsos.base import Torso
from jevref.torsos.ops import CAUSAL, Queries, Reach, Rotary, attend, rms_norm


class LlamaTorso(Torso):
    def forward(self, inputs: Tensors, every_token: bool = False) -> Tensor:
        model = self.model
        hidden = model.embed_tokens(inputs["input_ids"])  # [1, tokens, width]
        rotary = Rotary.of(model.rotary_emb, hidden, inputs["positions"][None])
        schedule = Queries.per_layer(inputs, len(model.layers), every_token)
        for layer, queries in zip(model.layers, schedule, strict=True):
            normed = _norm(layer.input_layernorm, hidden)
            hidden = queries.select(hidden) + _attention(layer.self_attn, normed, rotary, queries)
            hidden = hidden + layer.mlp(_norm(layer.post_attention_layernorm, hidden))
        hidden = _norm(model.norm, hidden)
        return hidden if every_token else hidden[0]


def _attention(module: Any, hidden: Tensor, rotary: Rotary, queries: Queries) -> Tensor:
    query, key = module.q_proj(queries.select(hidden)), module.k_proj(hidden)
    if hasattr(module, "q_norm"):
        query, key = _norm(module.q_norm, query), _norm(module.k_norm, key)
    size = module.head_dim
    query, key = rotary.at(queries)(query, size), rotary(key, size)
    window = getattr(module, "sliding_window", None)  # counts the token itself
    reach = Reach(behind=window - 1, ahead=0) if window else CAUSAL
    return module.o_proj(attend(query, key, module.v_proj(hidden), queries, reach, size))


def _norm(module: Any, hidden: Tensor) -> Tensor:
    return rms_norm(hidden, module.weight, module.variance_epsilon)
