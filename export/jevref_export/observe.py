"""Watches the torch network on calibration rows: each product's input, and how much its output
matters. One backward pass gives the second for all products at once."""

import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from jevref.network import Network, Tensors
from jevref.packing import network_inputs, split_into_passes
from jevref.plan import Row
from jevref_verify.watch import Watch

# A backward pass holds every activation, so passes are kept small and long rows are avoided.
_PASS_TOKENS = 256
_TOKENS_TIMES_WEIGHTS = 480e9  # in a row that is long: it takes about 3 GB
_ROWS_AT_A_TIME = 32


@dataclass(frozen=True)
class Observed:
    """One product in one pass, without padding or a first token that is kept in float."""

    input: Tensor  # [tokens, in]
    gradient: Tensor  # [tokens, out]: of a random mix of the logits, by the product's output
    rows: Tensor  # [tokens]: the row that each token belongs to


def sample_passes(rows: Sequence[Row], network: Network, tokens: int, seed: int) -> list[Tensors]:
    """About `tokens` tokens of rows, drawn at random so that they cover many states."""
    drawn = random.Random(seed).sample(list(rows), len(rows))
    weights = sum(parameter.numel() for parameter in network.parameters())
    longest = min(max(_TOKENS_TIMES_WEIGHTS / weights, _PASS_TOKENS), 4 * _PASS_TOKENS)
    long = sorted((row for row in drawn if len(row) > longest), key=len)
    drawn = [row for row in drawn if len(row) <= longest]
    if sum(map(len, drawn)) < tokens / 2:
        drawn += long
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
    sources: dict[str, Tensor] = {}
    edges, widths = [], {}  # in place of the outputs themselves, which can then be freed

    def keep(name: str, source: Tensor, output: Tensor) -> None:
        if output.requires_grad:  # else it does not depend on the tokens
            sources[name], widths[name] = source.detach(), output.shape[-1]
            edges.append(torch.autograd.graph.get_gradient_edge(output))

    with torch.enable_grad(), _frozen(network), Watch(network, names, keep):
        logits = network(inputs)["logits"]
    mix = torch.randn(logits.shape, generator=torch.Generator().manual_seed(logits.numel()))
    if logits.shape[1] > 1:
        mix -= mix.mean(1, keepdim=True)  # a softmax ignores what its logits have in common
    mix = nn.functional.normalize(mix, dim=1)
    gradients = dict(
        zip(sources, torch.autograd.grad(logits, edges, mix, allow_unused=True), strict=True)
    )

    if network.layout.packed:
        counted = ((inputs["positions"] != 0) | (not first_in_float))[None]
        rows = inputs["token_rows"][None]
    else:
        counted = inputs["attention_mask"] != 0
        rows = torch.arange(len(counted))[:, None].expand_as(counted)
    observed = {}
    for name in list(sources):
        source, gradient = sources.pop(name), gradients.pop(name)
        if gradient is None:  # it feeds no logit
            gradient = torch.zeros(*source.shape[:-1], widths[name])
        if source.shape[:-1] == counted.shape:
            observed[name] = Observed(source[counted], gradient[counted], rows[counted])
        else:  # a last layer has only the tokens that are read
            source, gradient = source.flatten(0, -2), gradient.flatten(0, -2)
            observed[name] = Observed(source, gradient, torch.arange(len(source)))
    return observed


def outputs_at_first_token(network: Network, names: Collection[str], row: Row) -> dict[str, Tensor]:
    outputs: dict[str, Tensor] = {}

    def keep(name: str, _: Tensor, output: Tensor) -> None:
        outputs[name] = output[0, 0].clone()

    with torch.no_grad(), Watch(network, names, keep):
        network(next(_passes([row], network)))
    return outputs


def peaks(network: Network, names: Collection[str], passes: Sequence[Tensors]) -> dict[str, float]:
    """The largest magnitude among each product's weights, inputs and outputs."""
    found = {name: float(network.get_parameter(name).detach().abs().max()) for name in names}

    def note(name: str, source: Tensor, output: Tensor) -> None:
        found[name] = max(found[name], float(source.abs().max()), float(output.abs().max()))

    for inputs in passes:
        with torch.no_grad(), Watch(network, names, note):
            network(inputs)
    return found


@contextmanager
def _frozen(network: Network) -> Iterator[None]:
    """Autograd would keep activations for the gradients of weights, which nothing here needs."""
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    network.requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.Embedding):  # something must start the graph
            module.requires_grad_()
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_()


def _passes(rows: Sequence[Row], network: Network) -> Iterator[Tensors]:
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        some = rows[start : start + _ROWS_AT_A_TIME]
        for members in split_into_passes(some, network.layout, _PASS_TOKENS):
            inputs = network_inputs([some[index] for index in members], network.layout)
            yield {name: torch.from_numpy(array) for name, array in inputs.items()}
