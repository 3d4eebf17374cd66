"""Builds an int8 graph, and leaves as few products in fp32 as its limits allow."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from typing import Any

import onnx_ir as ir

from jevref.decider import Decider
from jevref.errors import JevrefError, RequestError
from jevref.plan import Row
from jevref_export.int8.calibrate import calibrate, drift_shares
from jevref_export.int8.products import find_products
from jevref_export.int8.rewrite import rewrite
from jevref_export.int8.rounding import ROTATION_BLOCK
from jevref_verify.compare import Reference
from jevref_verify.fixtures import Fixture
from jevref_verify.limits import Drift

logger = logging.getLogger("jevref")

# The search aims at this share of the limits, since the gate's requests will be others.
HEADROOM = 0.8
MAX_REQUESTS = 200  # bounds the time of a trial
_LEAST_CUT = 0.8  # of the variance: a smaller step would be lost in the noise of measuring it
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

    Half of the requests set the scales. The other half judge each trial and rank the products:
    on the rows that it was fitted to, rounding looks better than it is.
    """
    network = decider.module
    usable = _usable(requests, decider)
    fitting, held_out = usable[0::2], usable[1::2]
    calibrated = calibrate(traced.graph, network, [row for _, rows in fitting for row in rows])
    sizes = {name: one.weight.numel() for name, one in calibrated.rounded.items()}
    total = sum(sizes.values())
    costs = {name: size / total for name, size in sizes.items()}
    reference = Reference.run(decider, [body for body, _ in held_out], _HELD_OUT)

    raised: list[str] = []
    shares = None
    while True:
        model = traced.clone()
        kept = {name: one for name, one in calibrated.rounded.items() if name not in raised}
        rewrite(model, find_products(model.graph, network), kept, calibrated.first_token)
        with write_and_load(model) as trial:
            drift = reference.compare(trial, limits, _HELD_OUT).drift
        raised_share = sum(costs[name] for name in raised)
        logger.info("With %.1f%% of the weights in fp32: %s", 100 * raised_share, drift)
        if drift is None or not max_raised or (excess := _excess(drift, limits)) <= 1:
            break
        shares = shares or drift_shares(
            network, calibrated, [row for _, rows in held_out for row in rows]
        )
        more = choose_to_raise(shares, costs, raised, min(excess**-2, _LEAST_CUT), max_raised)
        if not more:
            break
        raised += more
    return {
        "rotation_block": ROTATION_BLOCK,
        "first_token_in_float": calibrated.first_token and calibrated.first_token.id,
        "fitting_requests": len(fitting),
        "held_out_requests": len(held_out),
        "held_out_drift": drift and asdict(drift),
        "products": len(sizes),
        "raised_to_fp32": raised,
        "raised_share": raised_share,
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


def _excess(drift: Drift, limits: Drift) -> float:
    """By what factor the drift is over the search's aim."""
    pairs = zip(astuple(drift), astuple(limits), strict=True)
    return max(figure / (HEADROOM * limit) for figure, limit in pairs)


def _usable(requests: Sequence[Fixture], decider: Decider) -> list[tuple[Fixture, Sequence[Row]]]:
    """Requests that the model takes, with their rows, from all through the list."""
    count = min(len(requests), MAX_REQUESTS)
    usable = []
    for body in (requests[index * len(requests) // count] for index in range(count)):
        with suppress(RequestError):
            if rows := decider.plan(body)[1].rows:
                usable.append((body, rows))
    if len(usable) < 2:
        raise JevrefError(
            f"{decider.info.model} takes {len(usable)} of {count} calibration requests, and int8 "
            "needs 2 or more. Run them through `jevref decide` to see why."
        )
    return usable
