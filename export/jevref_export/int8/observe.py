"""Watches the torch network's products on calibration requests."""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from jevref.decider import Decider
from jevref.network import Tensors
from jevref.packing import network_inputs, split_into_passes
from jevref.plan import Row
from jevref.progress import track
from jevref_export.int8.products import Product

CALIBRATION_TOKENS = 8192  # more changes little, and costs time in proportion
_ROWS_AT_A_TIME = 32


class Watch(TorchFunctionMode):
    """Calls `see(name, input, output)` after each linear layer whose weight has one of `names`."""

    def __init__(
        self, network: nn.Module, names: Collection[str], see: Callable[[str, Tensor, Tensor], None]
    ) -> None:
        super().__init__()
        self._names = {id(network.get_parameter(name)): name for name in names}
        self._see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is nn.functional.linear and (name := self._names.get(id(args[1]))):
            self._see(name, args[0], output)
        return output


@dataclass
class Moments:
    """The mean and covariance of a product's input over tokens."""

    count: int = 0
    # Sums are taken about the first batch's mean: about 0, a large offset would swamp fp32.
    origin: Tensor | None = None
    total: Tensor | None = None
    outer: Tensor | None = None

    def add(self, tokens: Tensor) -> None:
        if self.origin is None or self.total is None or self.outer is None:
            self.origin = tokens.mean(0)
            self.total = torch.zeros_like(self.origin)
            self.outer = torch.zeros(len(self.origin), len(self.origin))
        centred = tokens - self.origin
        self.count += len(tokens)
        self.total += centred.sum(0)
        self.outer.addmm_(centred.T, centred)

    def mean_and_covariance(self) -> tuple[Tensor, Tensor]:
        assert self.origin is not None and self.total is not None and self.outer is not None
        offset = self.total / self.count
        return self.origin + offset, torch.addr(self.outer / self.count, offset, offset, alpha=-1)


def constant_first_token(rows: Sequence[Row], decider: Decider) -> int | None:
    """The token that opens every row of a causal pack, whose states are then constants."""
    layout = decider.backend.layout
    first = {row.ids[0] for row in rows}
    return first.pop() if layout.packed and layout.causal and len(first) == 1 else None


def counted_tokens(inputs: Tensors, first_token: int | None) -> Callable[[Tensor], Tensor]:
    """Gives [tokens, width] of an activation, without padding or a first token kept in float."""
    if "attention_mask" in inputs:
        keep = inputs["attention_mask"] != 0
    else:
        keep = (inputs["positions"] != 0)[None] | (first_token is None)

    def select(activation: Tensor) -> Tensor:
        # A last layer has only the tokens that are read.
        return (
            activation[keep] if activation.shape[:-1] == keep.shape else activation.flatten(0, -2)
        )

    return select


def collect_moments(
    decider: Decider, groups: list[list[Product]], rows: Sequence[Row], first_token: int | None
) -> dict[str, Moments]:
    """Moments by the name of each group's first product."""
    moments = {group[0].name: Moments() for group in groups}
    passes = list(_sample_passes(rows, decider))
    tokens = sum(inputs["input_ids"].numel() for inputs in passes)
    for inputs in track(passes, f"Calibrating on {tokens:,} tokens", len(passes)):
        select = counted_tokens(inputs, first_token)

        def see(name: str, source: Tensor, _: Tensor, select: Any = select) -> None:
            moments[name].add(select(source))

        with torch.no_grad(), Watch(decider.module, moments, see):
            decider.module(inputs)
    return moments


def outputs_at_first_token(decider: Decider, names: Collection[str], row: Row) -> dict[str, Tensor]:
    outputs = {}

    def see(name: str, _: Tensor, output: Tensor) -> None:
        outputs[name] = output[0, 0].clone()

    with torch.no_grad(), Watch(decider.module, names, see):
        decider.module(as_tensors([row], decider))
    return outputs


def as_tensors(rows: Sequence[Row], decider: Decider) -> Tensors:
    inputs = network_inputs(rows, decider.backend.layout)
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


def _sample_passes(rows: Sequence[Row], decider: Decider) -> Iterator[Tensors]:
    """Rows in a fixed random order, so that a limited number of tokens covers many states."""
    shuffled = random.Random(0).sample(list(rows), len(rows))
    tokens = 0
    for start in range(0, len(shuffled), _ROWS_AT_A_TIME):
        some = shuffled[start : start + _ROWS_AT_A_TIME]
        for members in split_into_passes(some, decider.backend.layout):
            inputs = as_tensors([some[index] for index in members], decider)
            yield inputs
            tokens += inputs["input_ids"].numel()
            if tokens >= CALIBRATION_TOKENS:
                return
