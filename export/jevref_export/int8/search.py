"""Builds an int8 graph, and leaves as few products in fp32 as its limits allow."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from typing import Any

import onnx_ir as ir
import torch

from jevref.decider import Decider
from jevref.errors import CheckpointError, JevrefError, NonFiniteError, RequestError
from jevref.plan import Plan
from jevref.progress import track
from jevref.request import Request
from jevref_export.int8 import observe
from jevref_export.int8.products import Product, feeding_keys_and_values, find_products
from jevref_export.int8.rewrite import FirstToken, rewrite
from jevref_export.int8.rounding import ROTATION_BLOCK, Rounded, round_group
from jevref_export.int8.sensitivity import drift_shares
from jevref_verify.compare import Reference
from jevref_verify.fixtures import Fixture
from jevref_verify.limits import Drift

logger = logging.getLogger("jevref")

# The search aims at this share of the limits, since the gate's requests will be others.
HEADROOM = 0.8
MAX_REQUESTS = 100  # in each half, which bounds the time of a trial
_MIN_CUT = 0.85  # a trial that promises less would be lost in the noise of measuring it
_HELD_OUT = "held-out calibration requests"


def fit_int8(
    traced: ir.Model,
    decider: Decider,
    requests: Sequence[Fixture],
    limits: Drift,
    max_raised: float,
    write_and_load: Callable[[ir.Model], Decider],
) -> dict[str, Any]:
    """Write an int8 graph, and return its recipe.

    Half of the requests set the scales and rank the products. The other half judge each trial.
    """
    network = decider.module
    groups = find_products(traced.graph, network)
    if not groups:
        raise CheckpointError(f"{decider.info.model} has no linear layers for int8. Export fp32.")
    planned, held_out = _split(requests, decider)
    rounded, first_token = _calibrate(traced.graph, decider, groups, planned)
    sizes = {name: one.weight.numel() for name, one in rounded.items()}
    costs = {name: size / sum(sizes.values()) for name, size in sizes.items()}
    reference = Reference.run(decider, held_out, _HELD_OUT)

    raised: list[str] = []
    shares = None
    while True:
        model = traced.clone()
        kept = {name: one for name, one in rounded.items() if name not in raised}
        rewrite(model, find_products(model.graph, network), kept, first_token)
        with write_and_load(model) as trial:
            drift = reference.compare(trial, limits, _HELD_OUT).drift
        share = sum(costs[name] for name in raised)
        logger.info("With %d products (%.1f%%) in fp32: %s", len(raised), 100 * share, drift)
        if drift is None or not max_raised:
            break
        excess = max(
            a / (HEADROOM * b) for a, b in zip(astuple(drift), astuple(limits), strict=True)
        )
        if excess <= 1:
            break
        shares = shares or drift_shares(decider, rounded, planned, first_token and first_token.id)
        more = choose_to_raise(shares, costs, raised, min(excess**-2, _MIN_CUT), max_raised)
        if not more:
            break
        raised += more
    return {
        "rotation_block": ROTATION_BLOCK,
        "first_token_in_float": first_token and first_token.id,
        "calibration_requests": len(planned),
        "held_out_requests": len(held_out),
        "held_out_drift": drift and asdict(drift),
        "products": len(rounded),
        "raised_to_fp32": raised,
        "raised_share": share,
    }


def choose_to_raise(
    shares: Mapping[str, float],
    costs: Mapping[str, float],
    raised: Sequence[str],
    cut: float,
    budget: float,
) -> list[str]:
    """The products to raise next, so that the variance left is `cut` of what it is now.

    Those with the most drift for their weights come first, as far as the budget goes.
    """
    candidates = [name for name in shares if name not in raised and shares[name] > 0]
    surplus = (1 - cut) * sum(shares[name] for name in candidates)
    budget -= sum(costs[name] for name in raised)
    chosen = []
    for name in sorted(candidates, key=lambda name: -shares[name] / costs[name]):
        if surplus > 0 and costs[name] <= budget:
            chosen.append(name)
            surplus -= shares[name]
            budget -= costs[name]
    return chosen


def _split(
    requests: Sequence[Fixture], decider: Decider
) -> tuple[list[tuple[Request, Plan]], list[Fixture]]:
    """Of the requests that the model takes: the plans of one half, and the other half."""
    usable = []
    for body in requests:
        with suppress(RequestError):
            request, plan = decider.plan(body)
            usable += [(body, (request, plan))] * bool(plan.rows)
    if len(usable) < 2:
        raise JevrefError(
            f"{decider.info.model} takes {len(usable)} of the {len(requests)} calibration requests, "
            "and int8 needs 2 or more. Run them through `jevref decide` to see why."
        )
    return [pair for _, pair in _spread(usable[0::2])], [body for body, _ in _spread(usable[1::2])]


def _spread(items: list[Any]) -> list[Any]:
    """At most MAX_REQUESTS items, from all through the list."""
    count = min(len(items), MAX_REQUESTS)
    return [items[index * len(items) // count] for index in range(count)]


def _calibrate(
    graph: ir.Graph,
    decider: Decider,
    groups: list[list[Product]],
    planned: Sequence[tuple[Request, Plan]],
) -> tuple[dict[str, Rounded], FirstToken | None]:
    rows = [row for _, plan in planned for row in plan.rows]
    token = observe.constant_first_token(rows, decider)
    first_token = None
    if token is not None:
        names = feeding_keys_and_values(graph, [product for group in groups for product in group])
        first_token = FirstToken(token, observe.outputs_at_first_token(decider, names, rows[0]))

    moments = observe.collect_moments(decider, groups, rows, token)
    rounded: dict[str, Rounded] = {}
    for group in track(groups, "Rounding the weights", len(groups)):
        seen = moments.pop(group[0].name, None)
        if seen is None or not seen.count:  # a weight that is used twice, or never reached
            continue
        mean, covariance = seen.mean_and_covariance()
        weights = [decider.module.get_parameter(product.name).detach() for product in group]
        if not all(torch.isfinite(tensor).all() for tensor in [covariance, *weights]):
            raise NonFiniteError(f"{group[0].name} meets NaN or infinity. Check the checkpoint.")
        results = round_group(weights, mean, covariance, seen.count)
        rounded |= {product.name: one for product, one in zip(group, results, strict=True)}
    return rounded, first_token
