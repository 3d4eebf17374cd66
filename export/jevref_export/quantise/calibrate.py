"""Rounds a network's products to suit calibration rows, and measures what each then costs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
import torch
from torch import Tensor

from jevref.errors import CheckpointError, NonFiniteError
from jevref.network import Network
from jevref.plan import Row
from jevref.progress import track
from jevref_export.graphs import input_named
from jevref_export.observe import observe, outputs_at_first_token, sample_passes
from jevref_export.precisions import Rounding
from jevref_export.products import Product, feeding_keys_and_values, find_products
from jevref_export.quantise.rounding import Rounded, round_group
from jevref_export.quantise.tables import Table
from jevref_export.quantise.transform import Moments

_LEAST_IMPORTANCE = 0.05  # of the mean: no token is left out altogether


@dataclass(frozen=True)
class FirstToken:
    """A first token's exact keys and values.

    Causal models park attention on it, with activations far larger than any other token's.
    """

    id: int
    outputs: Mapping[str, Tensor]  # by product


@dataclass(frozen=True)
class Calibrated:
    rounded: dict[Rounding, dict[str, Rounded]]
    first_token: FirstToken | None


def calibrate(
    graphs: Sequence[ir.Graph],
    network: Network,
    rows: Sequence[Row],
    roundings: Collection[Rounding],
    tokens: int,
) -> Calibrated:
    groups = [group for graph in graphs for group in find_products(graph, network)]
    if not groups:
        raise CheckpointError("This model has no linear layers to round. Export fp32.")
    products = [product for group in groups for product in group]
    first_token = _first_token(graphs, network, products, rows)
    weights = {product.name: network.get_parameter(product.name).detach() for product in products}
    names = [[product.name for product in group] for group in groups]
    moments = [Moments(weights[group[0]].shape[1]) for group in names]

    passes = sample_passes(rows, network, tokens, seed=0)
    drawn = sum(inputs["input_ids"].numel() for inputs in passes)
    for inputs in track(passes, f"Calibrating on {drawn:,} tokens", len(passes)):
        observed = observe(network, weights, inputs, first_token is not None)
        for group, seen in zip(names, moments, strict=True):
            if all(name in observed for name in group):
                # Tokens count by their effect on the logits, so those that decide round best.
                members = [observed.pop(name) for name in group]
                importance = sum((one.gradient.square().sum(1) for one in members), torch.zeros(()))
                importance = importance / importance.mean().clamp(min=1e-30) + _LEAST_IMPORTANCE
                seen.add(members[0].input, importance)

    rounded: dict[Rounding, dict[str, Rounded]] = {rounding: {} for rounding in roundings}
    for group in track(names, "Rounding the weights", len(names)):
        seen = moments.pop(0)
        if not seen.tokens:  # the product is not a linear layer in torch, and stays in fp32
            continue
        if not seen.covariance.isfinite().all():
            raise NonFiniteError(f"{group[0]} meets NaN or infinity. Check the checkpoint.")
        for rounding, results in round_group([weights[n] for n in group], seen, roundings).items():
            rounded[rounding].update(zip(group, results, strict=True))
    return Calibrated(rounded, first_token)


def drift_shares(
    network: Network,
    rounded: Mapping[str, Rounded | Table],
    rows: Sequence[Row],
    first_in_float: bool,
    tokens: int,
) -> Mapping[str, float]:
    """Each weight's share of the variance that rounding adds to the logits.

    To first order, a product moves a logit by its rounding error times the gradient there.
    """
    variance = dict.fromkeys(rounded, 0.0)
    passes = sample_passes(rows, network, tokens, seed=1)
    for inputs in track(passes, "Measuring which layers cause the drift", len(passes)):
        for name, seen in observe(network, variance, inputs, first_in_float).items():
            error = rounded[name].error(seen.input, network.get_parameter(name).detach())
            moves = (error * seen.gradient).sum(1)
            # A weight's error is the same for every token, so moves add up within a row.
            variance[name] += float(seen.rows.bincount(moves).square().sum())
    total = sum(variance.values()) or 1.0
    return {name: value / total for name, value in variance.items()}


def _first_token(
    graphs: Sequence[ir.Graph], network: Network, products: list[Product], rows: Sequence[Row]
) -> FirstToken | None:
    """In a causal pack whose rows all open with one token, that token's states are constants."""
    opening = {row.ids[0] for row in rows}
    if not (network.layout.packed and network.layout.causal and len(opening) == 1):
        return None
    # A graph that starts from embeddings cannot tell which token it has.
    with_ids = [graph for graph in graphs if input_named(graph, "input_ids")]
    if not (names := {name for one in with_ids for name in feeding_keys_and_values(one, products)}):
        return None
    return FirstToken(opening.pop(), outputs_at_first_token(network, names, rows[0]))
