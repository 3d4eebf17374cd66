"""The plain path: transformers' own forward, on whole rows padded on the right."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jevref.network import Tensors
from jevref.packing import Layout
from jevref.torsos.base import Attention, Torso, images_see_themselves


class PlainTorso(Torso):
    plain = True

    def __init__(self, model: Any, attention: Attention) -> None:
        super().__init__(model, attention)
        model.config.use_cache = False
        self.layout = plain_layout(model.config, causal=attention == "causal")

    def forward(self, inputs: Tensors, every_token: bool = False) -> Tensor:
        hidden = self._run(inputs).last_hidden_state
        return (
            hidden
            if every_token
            else hidden.flatten(0, 1).to(inputs["reads"].device)[inputs["reads"]]
        )

    def taps(self, inputs: Tensors, layers: Sequence[int]) -> list[Tensor]:
        states = self._run(inputs, output_hidden_states=True).hidden_states  # embeddings first
        return [
            states[layer + 1].flatten(0, 1).to(inputs["reads"].device)[inputs["reads"]]
            for layer in layers
        ]

    def _run(self, inputs: Tensors, **options: Any) -> Any:
        mask: Any = (
            self._masks(inputs) if self.attention == "segments" else inputs["attention_mask"]
        )
        if "image_slots" not in inputs:
            return self.model(input_ids=inputs["input_ids"], attention_mask=mask, **options)
        embedded = self.embedded(inputs)
        if self.model.config.model_type.startswith("qwen"):
            options["position_ids"] = inputs["rotary_positions"]
        elif getattr(self.model, "hidden_size_per_layer_input", 0):
            options["per_layer_inputs"] = self.model.get_per_layer_inputs(
                self.text_ids(inputs), embedded
            )
        if images_see_themselves(self.model.config, inputs):
            at = torch.arange(embedded.shape[1], device=inputs["image_ahead"].device)
            near = (at <= at[:, None] + inputs["image_ahead"][:, None, :, None]) & (
                at > at[:, None] - self.model.config.sliding_window
            )
            mask = self._additive(
                {"full_attention": (at <= at[:, None]).expand_as(near), "sliding_attention": near}
            )
        return self.model(inputs_embeds=embedded, attention_mask=mask, **options)

    def _masks(self, inputs: Tensors) -> dict[str, Tensor | None]:
        """An additive mask [rows, 1, length, length] for each kind of layer.

        A single mask would lose the window, and no mask would turn a decoder causal again.
        """
        ends = inputs["segment_ends"]
        at = torch.arange(ends.shape[1], device=ends.device)
        seen = {"full_attention": at < ends[:, None, :, None]}
        if window := getattr(self.model.config, "local_attention", None):
            seen["sliding_attention"] = seen["full_attention"] & (
                (at - at[:, None]).abs() <= window // 2
            )
        itself = at == at[:, None]  # padding must see something too
        masks = self._additive({kind: one | itself for kind, one in seen.items()})
        return {**masks, "linear_attention": None}  # padding on the right never reaches it

    def _additive(self, seen: dict[str, Tensor]) -> dict[str, Tensor]:
        dtype = self.model.dtype
        return {
            kind: torch.zeros_like(one, dtype=dtype).masked_fill(~one, torch.finfo(dtype).min)
            for kind, one in seen.items()
        }


def plain_layout(config: Any, causal: bool) -> Layout:
    if rotary_depends_on_length(config):
        return Layout(packed=False, causal=causal, pad_id=None)
    pad_id = getattr(config, "pad_token_id", None)
    return Layout(packed=False, causal=causal, pad_id=max(pad_id or 0, 0))


def rotary_depends_on_length(config: Any) -> bool:
    """Whether the longest row in a pass sets the rotary frequencies of all its rows."""
    rotary = getattr(config, "rope_parameters", None) or {}
    per_layer_type = [value for value in rotary.values() if isinstance(value, dict)]
    return any(one.get("rope_type") in ("dynamic", "longrope") for one in [rotary, *per_layer_type])
