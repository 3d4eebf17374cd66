"""Gemma 4: sliding and global layers, per-layer embeddings, experts, and layers that reuse keys."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from jevref.network import Tensors
from jevref.torsos.base import PackedTorso, images_see_themselves
from jevref.torsos.ops import Queries, Reach, Rotary, attend, rms_norm


class Gemma4Torso(PackedTorso):
    @staticmethod
    def covers(config: Any) -> bool:
        return config.use_bidirectional_attention != "all"

    def schedule(self, inputs: Tensors, every_token: bool) -> list[Queries]:
        """Past the last layer that makes keys, no token is of use to any other."""
        layers = self.model.layers
        making_keys = sum(not layer.self_attn.is_kv_shared_layer for layer in layers)
        schedule = Queries.per_layer(inputs, making_keys, every_token)
        return schedule + schedule[-1:] * (len(layers) - making_keys)

    def layer_outputs(self, inputs: Tensors, schedule: list[Queries]) -> Iterator[Tensor]:
        model = self.model
        hidden = self.embedded(inputs)  # [1, tokens, width]
        rotary = Rotary.by_layer_type(model, hidden, inputs)
        per_layer = None  # [1, tokens, layers, its own width]
        if getattr(model, "hidden_size_per_layer_input", 0):
            embedded = model.get_per_layer_inputs(self.text_ids(inputs), hidden)
            per_layer = model.project_per_layer_inputs(hidden, embedded)

        latest: dict[str, tuple[Tensor, Tensor]] = {}  # keys and values, by kind of layer
        for index, (layer, queries) in enumerate(zip(model.layers, schedule, strict=True)):
            attention, kind = layer.self_attn, layer.self_attn.layer_type
            normed = _norm(layer.input_layernorm, hidden)
            if not attention.is_kv_shared_layer:
                computed = _keys_and_values(attention, normed, rotary[kind])
                latest[kind] = queries.with_past(attention, *computed)
                normed, hidden = queries.select(normed), queries.select(hidden)
            reach = Reach.causal(attention.sliding_window)
            if attention.sliding_window and images_see_themselves(model.config, inputs):
                reach = replace(reach, further=queries.select(inputs["image_ahead"])[0])
            attended = _attention(attention, normed, *latest[kind], rotary[kind], queries, reach)
            hidden = hidden + _norm(layer.post_attention_layernorm, attended)
            fed = layer.mlp(_norm(layer.pre_feedforward_layernorm, hidden))
            if getattr(layer, "enable_moe_block", False):
                fed = _norm(layer.post_feedforward_layernorm_1, fed) + _experts(layer, hidden[0])
            hidden = hidden + _norm(layer.post_feedforward_layernorm, fed)
            if per_layer is not None:
                gate = layer.act_fn(layer.per_layer_input_gate(hidden))
                added = layer.per_layer_projection(gate * queries.select(per_layer[:, :, index]))
                hidden = hidden + _norm(layer.post_per_layer_input_norm, added)
            hidden = hidden * layer.layer_scalar
            yield hidden

    def final_norm(self, hidden: Tensor) -> Tensor:
        return _norm(self.model.norm, hidden)


def _experts(layer: Any, tokens: Tensor) -> Tensor:
    _, weights, chosen = layer.router(tokens)
    fed = layer.experts(layer.pre_feedforward_layernorm_2(tokens), chosen, weights)
    return layer.post_feedforward_layernorm_2(fed)


def _keys_and_values(module: Any, hidden: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor]:
    key = module.k_proj(hidden)
    value = key if module.v_proj is None else module.v_proj(hidden)
    unscaled = value.new_ones(module.head_dim)
    return (
        rotary(_norm(module.k_norm, key), module.head_dim),
        rms_norm(value, unscaled, module.config.rms_norm_eps),
    )


def _attention(
    module: Any,
    hidden: Tensor,
    key: Tensor,
    value: Tensor,
    rotary: Rotary,
    queries: Queries,
    reach: Reach,
) -> Tensor:
    query = rotary.at(queries)(_norm(module.q_norm, module.q_proj(hidden)), module.head_dim)
    return module.o_proj(attend(query, key, value, queries, reach, module.head_dim, module.scaling))


def _norm(module: Any, hidden: Tensor) -> Tensor:
    # transformers has renamed this attribute between releases.
    eps = module.eps if hasattr(module, "eps") else module.variance_epsilon
    return rms_norm(hidden, module.weight, eps)
