"""Watches the torch network on calibration rows: each product's input, and how much its output
matters. One backward pass gives the second for all products at once."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from jevref.network import Network, Tensors
from jevref.packing import network_inputs, split_into_passes
from jevref.plan import Row

# A backward pass holds every activation, so passes are kept small and long rows come last.
_PASS_TOKENS = 512
_LONG_ROW = 2048
_ROWS_AT_A_TIME = 32


@dataclass(frozen=True)
class Observed:
    """One product in one pass, without padding or a first token that is kept in float."""

    input: Tensor  # [tokens, in]
    gradient: Tensor  # [tokens, out]: of a random mix of the logits, by the product's output
    rows: Tensor  # [tokens]: the row that each token belongs to


class _Watch(TorchFunctionMode):
    """Keeps the input and output of the first use of each weight that has one of `names`."""

    def __init__(self, network: nn.Module, names: Collection[str]) -> None:
        super().__init__()
        self._names = {id(network.get_parameter(name)): name for name in names}
        self.seen: dict[str, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is nn.functional.linear and (name := self._names.get(id(args[1]))):
            self.seen.setdefault(name, (args[0].detach(), output))
        return output


def sample_passes(rows: Sequence[Row], network: Network, tokens: int, seed: int) -> list[Tensors]:
    """About `tokens` tokens of rows, drawn at random so that they cover many states."""
    drawn = random.Random(seed).sample(list(rows), len(rows))
    drawn = [row for row in drawn if len(row) <= _LONG_ROW] or sorted(drawn, key=len)
    passes = []
    for inputs in _passes(drawn, network):
        passes.append(inputs)
        tokens -= inputs["input_ids"].numel()
        if tokens <= 0:
            break
    return passes


def observe(
    network: Network, names: Collection[str], inputs: Tensors, first_in_float: bool
) -> dict[str, Observed]:
    with torch.enable_grad(), _Watch(network, names) as watch:
        logits = network(inputs)["logits"]
    mix = torch.randn(logits.shape, generator=torch.Generator().manual_seed(logits.numel()))
    if logits.shape[1] > 1:
        mix -= mix.mean(1, keepdim=True)  # a softmax ignores what its logits have in common
    outputs = [output for _, output in watch.seen.values()]
    gradients = torch.autograd.grad(
        logits, outputs, nn.functional.normalize(mix, dim=1), materialize_grads=True
    )

    if network.layout.packed:
        counted = ((inputs["positions"] != 0) | (not first_in_float))[None]
        rows = inputs["token_rows"][None]
    else:
        counted = inputs["attention_mask"] != 0
        rows = torch.arange(len(counted))[:, None].expand_as(counted)
    observed = {}
    for (name, (source, _)), gradient in zip(watch.seen.items(), gradients, strict=True):
        if source.shape[:-1] == counted.shape:
            observed[name] = Observed(source[counted], gradient[counted], rows[counted])
        else:  # a last layer has only the tokens that are read
            source, gradient = source.flatten(0, -2), gradient.flatten(0, -2)
            observed[name] = Observed(source, gradient, torch.arange(len(source)))
    return observed


def outputs_at_first_token(network: Network, names: Collection[str], row: Row) -> dict[str, Tensor]:
    with torch.no_grad(), _Watch(network, names) as watch:
        network(next(_passes([row], network)))
    return {name: output[0, 0].clone() for name, (_, output) in watch.seen.items()}


def _passes(rows: Sequence[Row], network: Network) -> Iterator[Tensors]:
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        some = rows[start : start + _ROWS_AT_A_TIME]
        for members in split_into_passes(some, network.layout, _PASS_TOKENS):
            inputs = network_inputs([some[index] for index in members], network.layout)
            yield {name: torch.from_numpy(array) for name, array in inputs.items()}
