from typing import Any

import torch

from jevref.network import Tensors
from jevref.signatures import Signature, packed_rows
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    return {"torso": Signature(_front, _torso), "readout": Signature(body=_readout)}


def _front(given: Tensors) -> Tensors:
    mask = given["attention_mask"]
    return packed_rows(given, last_read=(mask * torch.arange(mask.shape[1])).amax(1, keepdim=True))


def _torso(network: Any, inputs: Tensors) -> Tensors:
    return {"last": network.torso(inputs)[inputs["last_read"][:, 0]]}


def _readout(network: Any, inputs: Tensors) -> Tensors:
    logits = network.head(inputs["last"])
    unused = torch.arange(logits.shape[1]) >= inputs["counts"][:, None]
    return {"logits": logits.masked_fill(unused, -torch.inf)}
