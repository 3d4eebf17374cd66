from typing import Any

import torch

from jevref.families.vega.engine import Features
from jevref.network import Tensors
from jevref.signatures import Signature, packed_rows, packed_states
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    engine = Signature(body=_engine, optional=("gate_modes",))
    if not split:
        return {"torso": Signature(_torso_front, _torso), "engine": engine}
    return {
        "embed": Signature(body=_embed),
        "decoder": Signature(_decoder_front, _decoder),
        "engine": engine,
    }


def _torso_front(given: Tensors) -> Tensors:
    return packed_rows(given) | {"pool": given["pool"]}


def _torso(network: Any, inputs: Tensors) -> Tensors:
    return {
        "pooled": torch.stack(
            [inputs["pool"] @ tap for tap in _decoder(network, inputs).values()], dim=1
        )
    }


def _embed(network: Any, inputs: Tensors) -> Tensors:
    return {"inputs_embeds": network.torso.model.embed_tokens(inputs["input_ids"])}


def _decoder_front(given: Tensors) -> Tensors:
    """Text has the positions 0, 1, 2.. on every axis, so `position_ids` adds nothing."""
    return packed_rows(given) | {"embedded": packed_states(given["inputs_embeds"], given)}


def _decoder(network: Any, inputs: Tensors) -> Tensors:
    taps = zip(network.layers, network.torso.taps(inputs, network.layers), strict=True)
    return {f"h{layer}": tap[inputs["slots"]] for layer, tap in taps}


def _engine(network: Any, inputs: Tensors) -> Tensors:
    options, chunks_mask = inputs["opts"], inputs["chunk_mask"]
    most, count = chunks_mask.shape[1], chunks_mask.long().sum(1, keepdim=True).clamp(min=1)
    raw = Features(
        pooled=inputs["feats"],
        options=options if options.ndim == 4 else options[:, :, None],
        options_mask=inputs["opt_mask"],
        chunks=inputs["chunks"],
        chunks_mask=chunks_mask,
        chunk_slots=(2 * torch.arange(most) + 1) * most // (2 * count) * chunks_mask,
        type=inputs["qtype"],
    )
    outputs = network.head(
        network.pooler.standardised(raw), list(network.adapters), inputs.get("gate_modes")
    )
    renamed = {"steps_used": outputs.pop("steps").long(), "grad_norm": outputs.pop("slope")}
    gates = {"gates": outputs.pop("gates")} if "gates" in outputs else {}
    return outputs | renamed | gates
