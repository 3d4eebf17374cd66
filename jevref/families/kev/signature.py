from functools import partial
from typing import Any

import torch

from jevref.families.kev.prompt import DELIMITERS
from jevref.network import Tensors
from jevref.signatures import Forest, Signature, places, ranks
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    _, question_id, _, end_id, _ = map(published.tokenizer.token_id, DELIMITERS)
    return {"model": Signature(partial(_front, question_id, end_id), _body)}


def _front(question_id: int, end_id: int, given: Tensors) -> Tensors:
    """The delimiters say where branches start. Each option is a row of its own to the head."""
    mask = given["attention_mask"] != 0
    kept, length = places(mask), mask.shape[1]
    ids, opens_row = (
        given["input_ids"].flatten()[kept],
        (mask.long().cumsum(1) == 1).flatten()[kept],
    )
    opens = opens_row | (ids == question_id)
    segments, firsts = ranks(opens), places(opens)
    lengths = torch.zeros_like(firsts).scatter_add(0, segments, torch.ones_like(segments))
    states = segments[places(opens_row)][
        ranks(opens_row)
    ]  # for each token, its row's first segment
    forest = Forest(segments, lengths, torch.where(opens_row, -1, states)[firsts], length)

    options = places(ids == end_id)
    deciding = (forest.starts + lengths - 1)[segments[options]]
    inputs, among_reads = forest.inputs(torch.cat([options, deciding]))
    is_end = mask & (given["input_ids"] == end_id)
    return inputs | {
        "input_ids": ids[None],
        "question": among_reads[deciding][:, None],
        "options": among_reads[options][:, None],
        "slots": ranks(is_end),
        "is_end": is_end,
    }


def _body(network: Any, inputs: Tensors) -> Tensors:
    return {"logits": network(inputs)["logits"][:, 0][inputs["slots"]] * inputs["is_end"]}
