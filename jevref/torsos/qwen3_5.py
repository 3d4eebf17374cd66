"""Qwen3.5: Gated DeltaNet layers, gated full attention at intervals, and dense MLPs or experts."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.nn import functional

from jevref.network import Tensors
from jevref.torsos.base import PackedTorso
from jevref.torsos.delta import delta_rule, forked_convolution
from jevref.torsos.ops import CAUSAL, Queries, Reach, Rotary, attend, rms_norm


class Qwen35Torso(PackedTorso):
    def layer_outputs(self, inputs: Tensors, schedule: list[Queries]) -> Iterator[Tensor]:
        model = self.model
        hidden = self.embedded(inputs)  # [1, tokens, width]
        # Text has the same position on all three rotary axes.
        positions = inputs.get("rotary_positions", inputs["positions"].expand(3, 1, -1))
        rotary = Rotary.of(model.rotary_emb, hidden, positions)
        reach = CAUSAL if self.attention == "causal" else Reach()  # DeltaNet is causal regardless
        for layer, queries in zip(model.layers, schedule, strict=True):
            normed = _norm(layer.input_layernorm, hidden)
            if hasattr(layer, "linear_attn"):
                mixed = _delta_net(layer.linear_attn, normed, inputs, queries)
            else:
                mixed = _attention(layer.self_attn, normed, rotary, queries, reach)
            hidden = queries.select(hidden) + mixed
            hidden = hidden + layer.mlp(_norm(layer.post_attention_layernorm, hidden))
            yield hidden

    def final_norm(self, hidden: Tensor) -> Tensor:
        return _norm(self.model.norm, hidden)


def _attention(
    module: Any, hidden: Tensor, rotary: Rotary, queries: Queries, reach: Reach
) -> Tensor:
    size = module.head_dim
    both = module.q_proj(queries.select(hidden)).unflatten(-1, (-1, 2, size))  # in every head
    query, gate = (half.flatten(2) for half in both.unbind(3))
    query = rotary.at(queries)(_norm(module.q_norm, query), size)
    key = rotary(_norm(module.k_norm, module.k_proj(hidden)), size)
    key, value = queries.with_past(module, key, module.v_proj(hidden))
    attended = attend(query, key, value, queries, reach, size)
    return module.o_proj(attended * gate.sigmoid())


def _delta_net(module: Any, hidden: Tensor, inputs: Tensors, queries: Queries) -> Tensor:
    mixed = forked_convolution(module.conv1d, module.in_proj_qkv(hidden), inputs)
    widths = [module.key_dim, module.key_dim, module.value_dim]
    query, key, value = functional.silu(mixed).float().split(widths, dim=-1)
    rate = functional.softplus(module.in_proj_a(hidden).float() + module.dt_bias)
    log_decay = -module.A_log.float().exp() * rate
    strength = module.in_proj_b(hidden).float().sigmoid()
    recalled = delta_rule(module, query, key, value, log_decay, strength, inputs, hidden.dtype)
    normed = rms_norm(
        queries.select(recalled), module.norm.weight.float(), module.norm.variance_epsilon
    )
    gate = functional.silu(module.in_proj_z(queries.select(hidden)))
    return module.out_proj((normed * gate).to(hidden.dtype))


def _norm(module: Any, hidden: Tensor) -> Tensor:
    return rms_norm(hidden.float(), 1 + module.weight.float(), module.eps).to(hidden.dtype)
