"""Rounds a network's products to suit calibration rows, and measures what each then costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
import torch
from torch import Tensor

from jevref.errors import CheckpointError, NonFiniteError
from jevref.network import Network
from jevref.plan import Row
from jevref.progress import track
from jevref_export.int8.observe import observe, outputs_at_first_token, sample_passes
from jevref_export.int8.products import Product, feeding_keys_and_values, find_products
from jevref_export.int8.rewrite import FirstToken
from jevref_export.int8.rounding import Rounded, round_group

CALIBRATION_TOKENS = 8192
_MEASURING_TOKENS = 6144
_LEAST_IMPORTANCE = 0.05  # of the mean: no token is left out altogether


@dataclass(frozen=True)
class Calibrated:
    rounded: dict[str, Rounded]
    first_token: FirstToken | None


class Moments:
    """The weighted mean and covariance of a product's input over tokens."""

    def __init__(self, width: int) -> None:
        self.tokens = 0
        self.mean = torch.zeros(width)
        self._weight = 0.0
        self._scatter = torch.zeros(width, width)

    def add(self, tokens: Tensor, weights: Tensor) -> None:
        # Batches are merged about their own means: about 0, a large offset would swamp fp32.
        weight = float(weights.sum())
        mean = weights @ tokens / weight
        centred = (tokens - mean) * weights.sqrt()[:, None]
        moved, share = mean - self.mean, weight / (self._weight + weight)
        self._scatter.addmm_(centred.T, centred).addr_(moved, moved, alpha=self._weight * share)
        self.mean += share * moved
        self._weight += weight
        self.tokens += len(tokens)

    @property
    def covariance(self) -> Tensor:
        return self._scatter / self._weight


def calibrate(graph: ir.Graph, network: Network, rows: Sequence[Row]) -> Calibrated:
    groups = find_products(graph, network)
    if not groups:
        raise CheckpointError("This model has no linear layers for int8 to round. Export fp32.")
    products = [product for group in groups for product in group]
    first_token = _first_token(graph, network, products, rows)
    weights = {product.name: network.get_parameter(product.name).detach() for product in products}
    names = [[product.name for product in group] for group in groups]
    moments = [Moments(weights[group[0]].shape[1]) for group in names]

    passes = sample_passes(rows, network, CALIBRATION_TOKENS, seed=0)
    tokens = sum(inputs["input_ids"].numel() for inputs in passes)
    for inputs in track(passes, f"Calibrating on {tokens:,} tokens", len(passes)):
        observed = observe(network, weights, inputs, first_token is not None)
        for group, seen in zip(names, moments, strict=True):
            if all(name in observed for name in group):
                # Tokens count by their effect on the logits, so those that decide round best.
                gradient = torch.cat([observed[name].gradient for name in group], dim=1)
                importance = gradient.square().sum(1)
                importance = importance / importance.mean().clamp(min=1e-30) + _LEAST_IMPORTANCE
                seen.add(observed[group[0]].input, importance)

    rounded: dict[str, Rounded] = {}
    for group in track(names, "Rounding the weights", len(names)):
        seen = moments.pop(0)
        if not seen.tokens:  # the product is not a linear layer in torch, and stays in fp32
            continue
        covariance = seen.covariance
        if not covariance.isfinite().all():
            raise NonFiniteError(f"{group[0]} meets NaN or infinity. Check the checkpoint.")
        results = round_group([weights[name] for name in group], seen.mean, covariance, seen.tokens)
        rounded.update(zip(group, results, strict=True))
    return Calibrated(rounded, first_token)


def drift_shares(
    network: Network, calibrated: Calibrated, rows: Sequence[Row]
) -> Mapping[str, float]:
    """Each product's share of the variance that rounding adds to the logits.

    To first order, a product moves a logit by its rounding error times the gradient there.
    """
    variance = dict.fromkeys(calibrated.rounded, 0.0)
    passes = sample_passes(rows, network, _MEASURING_TOKENS, seed=1)
    for inputs in track(passes, "Measuring which layers cause the drift", len(passes)):
        observed = observe(network, variance, inputs, calibrated.first_token is not None)
        for name, seen in observed.items():
            exact = seen.input @ network.get_parameter(name).detach().T
            moves = ((calibrated.rounded[name](seen.input) - exact) * seen.gradient).sum(1)
            # A weight's error is the same for every token, so moves add up within a row.
            variance[name] += float(seen.rows.bincount(moves).square().sum())
    total = sum(variance.values()) or 1.0
    return {name: value / total for name, value in variance.items()}


def _first_token(
    graph: ir.Graph, network: Network, products: list[Product], rows: Sequence[Row]
) -> FirstToken | None:
    """In a causal pack whose rows all open with one token, that token's states are constants."""
    opening = {row.ids[0] for row in rows}
    if not (network.layout.packed and network.layout.causal and len(opening) == 1):
        return None
    names = feeding_keys_and_values(graph, products)
    return FirstToken(opening.pop(), outputs_at_first_token(network, names, rows[0]))
