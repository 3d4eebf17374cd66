"""Rounds tables of embeddings, and looks tokens up in them."""

from dataclasses import dataclass

import onnx_ir as ir
import torch
from torch import Tensor

from jevref_export.graphs import MICROSOFT, cast
from jevref_export.quantise.nodes import RoundedOps
from jevref_export.quantise.rounding import Blocks
from jevref_export.quantise.transform import block_for
from jevref_verify.graphs import Builder

_EXACT_TOKENS = 255  # a byte numbers them
_MOST_EXACT = 1 / 32  # of a small table


@dataclass(frozen=True)
class Table:
    """The commonest tokens, a prompt's own among them, are in every row, so their errors would
    lean on every answer alike. A small second table takes those errors out."""

    blocks: Blocks
    slots: Tensor  # uint8 [tokens]: a line of `corrections`
    corrections: Tensor  # [slots, width]; line 0 is zeros

    @classmethod
    def of(cls, embeddings: Tensor, bits: int, seen: Tensor) -> "Table":
        """`seen` is the token ids of the calibration."""
        counts = seen.bincount(minlength=len(embeddings))[: len(embeddings)]
        most = min(_EXACT_TOKENS, int(_MOST_EXACT * len(embeddings)))
        common = counts.argsort(descending=True, stable=True)[:most].sort().values
        slots = torch.zeros(len(embeddings), dtype=torch.uint8)
        slots[common] = torch.arange(1, most + 1, dtype=torch.uint8)
        blocks = Blocks.nearest(embeddings, bits)
        errors = embeddings[common] - blocks.lines(common).values()
        return cls(blocks, slots, torch.nn.functional.pad(errors, (0, 0, 1, 0)))

    def error(self, ids: Tensor, embeddings: Tensor) -> Tensor:
        """What the graph gives for ids [tokens, 1], less what it should."""
        ids = ids[:, 0]
        corrections = self.corrections[self.slots[ids].long()]
        return self.blocks.lines(ids).values() + corrections - embeddings[ids]

    def replace(self, graph: ir.Graph, table: ir.Value) -> None:
        ops = RoundedOps(graph, table.name or "")
        packed = ops.weight("rounded", self.blocks.packed)
        scales = cast(ops, ops.weight("scales", self.blocks.scales), ir.DataType.FLOAT)
        slots = ops.weight("slots", self.slots)
        corrections = ops.weight("corrections", self.corrections)
        graph[0].prepend(ops.nodes)
        for number, gather in enumerate(table.consumers()):
            lookup, ids = Builder(f"{table.name}_{number}"), gather.inputs[1]
            rows = lookup.GatherBlockQuantized(
                packed,
                ids,
                scales,
                bits=self.blocks.bits,
                block_size=block_for(self.blocks.width),
                gather_axis=0,
                quantize_axis=1,
                domain=MICROSOFT,
            )
            slot = lookup.Cast(lookup.Gather(slots, ids), to=int(ir.DataType.INT64))
            lookup.replace(gather.outputs[0], lookup.Add(rows, lookup.Gather(corrections, slot)))
