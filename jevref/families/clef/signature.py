from typing import Any

from jevref.network import Tensors
from jevref.signatures import Signature, packed_rows, spans
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    return {"model": Signature(_front)}


def _front(given: Tensors) -> Tensors:
    inputs = packed_rows(given)
    slots = inputs.pop("slots")
    return inputs | {
        "tokens": slots,
        "tokens_mask": given["attention_mask"] != 0,
        "last": slots.gather(1, given["pool_global"].argmax(2)),
        **spans("questions", given["pool_question"][0] > 0, slots[0]),
        **spans("options", given["pool_option"][0] > 0, slots[0]),
        "options_mask": given["opt_mask"][None],
        "types": given["type_ids"][None],
        "owners": given["slot_question"][None],
    }
