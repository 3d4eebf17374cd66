from typing import Any

import torch

from jevref.network import Tensors
from jevref.signatures import Signature, places, ranks, spans
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    return {"model": Signature(_front)}


def _front(given: Tensors) -> Tensors:
    """Each option comes with its own copy of its question."""
    numbers, pairs = given["seg"][0], given["pair_opt"]
    return {
        "input_ids": given["input_ids"],
        "attention_mask": given["attention_mask"],
        "reads": places(numbers >= 0),
        "owners": torch.arange(pairs.shape[1])[None],
        **spans("questions", numbers == given["pair_q"].T, ranks(numbers >= 0)),
        **spans("options", numbers == pairs.T, ranks(numbers >= 0)),
    }
