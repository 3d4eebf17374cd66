from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from jevref.network import Tensors
from jevref.signatures import Forest, Signature, places
from jevref.torsos.ops import span_means
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    return {"model": Signature(_front, _body)}


def _front(given: Tensors) -> Tensors:
    """All of the prefixes, and then all of the candidates."""

    def stacked(name: str) -> Tensor:
        prefixes, candidates = given[f"prefix_{name}"].long(), given[f"doc_{name}"].long()
        widths = prefixes.shape[1], candidates.shape[1]
        return torch.cat(
            [functional.pad(prefixes, (0, widths[1])), functional.pad(candidates, (0, widths[0]))]
        )

    mask, roots = stacked("mask") != 0, given["prefix_ids"][:, 0] * 0 - 1
    forest = replace(Forest.of_rows(mask), parents=torch.cat([roots, given["owners"]]))
    read = places(forest.parents[forest.segments] >= 0)
    inputs, among_reads = forest.inputs(read)
    return inputs | {
        "input_ids": stacked("ids").flatten()[places(mask)][None],
        "candidate": among_reads[read],
        "candidate_bounds": functional.pad(given["doc_mask"].long().sum(1).cumsum(0), (1, 0)),
        "candidate_mask": given["doc_mask"][:, :1],
    }


def _body(network: Any, inputs: Tensors) -> Tensors:
    return {
        "logits": network.head.of_every_task(
            span_means(network.torso(inputs), inputs, "candidate")[:, 0]
        )
    }
