from typing import Any

import torch

from jevref.network import Tensors
from jevref.signatures import Signature, packed_rows, packed_states
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    if not split:
        return {"model": Signature(_front)}
    return {
        "encoder": Signature(packed_rows, _encoder),
        "head": Signature(
            _head_front, lambda network, inputs: network.head(inputs["hidden"], inputs)
        ),
    }


def _front(given: Tensors) -> Tensors:
    kind = given["qtype"][:, None]
    inputs = packed_rows(given, cls=torch.zeros_like(kind), markers=given["marker_pos"])
    return inputs | {"type": kind, "markers_mask": given["marker_mask"]}


def _encoder(network: Any, inputs: Tensors) -> Tensors:
    return {"hidden": network.torso(inputs, every_token=True)[0][inputs["slots"]]}


def _head_front(given: Tensors) -> Tensors:
    return _front(given) | {"hidden": packed_states(given["hidden"], given)}
