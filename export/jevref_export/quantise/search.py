"""Finds the fewest products to raise to a higher precision, so that a graph keeps its limits."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from jevref.decider import Decider
from jevref_verify.compare import Case, Comparison
from jevref_verify.fixtures import Fixture
from jevref_verify.limits import Drift
from jevref_verify.outcomes import run

logger = logging.getLogger("jevref")

# The search aims at this share of the limits, since the gate's requests will be others.
HEADROOM = 0.8
_LEAST_CUT = 0.8  # of the variance: a smaller step would be lost in the noise of measuring it
_CLEAR = 1.6  # a trial that is this many times inside or outside its aim can stop early
_FIRST_LOOK = 16  # requests
_HELD_OUT = "held-out calibration requests"


class HeldOut:
    """Calibration requests that judge each trial. The source answers them once, when needed."""

    def __init__(self, source: Decider, requests: Sequence[Fixture]) -> None:
        self._parts = [part for part in (requests[:_FIRST_LOOK], requests[_FIRST_LOOK:]) if part]
        self._cases = cache(
            lambda part: [*map(Case, self._parts[part], run(source, self._parts[part], _HELD_OUT))]
        )

    def drift(self, trial: Decider, limits: Drift) -> Drift | None:
        comparison = Comparison(limits)
        for part, requests in enumerate(self._parts):
            drift = comparison.add(self._cases(part), run(trial, requests, _HELD_OUT)).drift
            if drift and not 1 / _CLEAR < _excess(drift, limits) < _CLEAR:
                break
        return comparison.drift


@dataclass(frozen=True)
class Trial:
    raised_share: float
    drift: Drift | None


def search(
    measure: Callable[[list[str]], Drift | None],
    shares: Callable[[], Mapping[str, float]],
    costs: Mapping[str, float],
    limits: Drift,
    budget: float,
    raised: Sequence[str] = (),
) -> tuple[list[str], list[Trial]]:
    """The products to raise, and the trials that led there.

    `measure` gives the drift with some products raised. `shares` are their parts in it, and
    `costs` their parts in the weights.
    """
    chosen, trials = list(raised), []
    # Once nothing more can be raised, another trial would decide nothing.
    while spent(costs, chosen) + min(costs.values()) <= budget:
        trials.append(Trial(spent(costs, chosen), drift := measure(chosen)))
        logger.info("With %.1f%% of the weights raised: %s", 100 * trials[-1].raised_share, drift)
        if drift is None or (excess := _excess(drift, limits)) <= 1:
            break
        more = choose_to_raise(shares(), costs, chosen, min(excess**-2, _LEAST_CUT), budget)
        chosen += more
        if not more or not choose_to_raise(shares(), costs, chosen, _LEAST_CUT, budget):
            break
    return chosen, trials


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
    budget -= spent(costs, raised)
    chosen = []
    for name in sorted(candidates, key=lambda name: -shares[name] / costs[name]):
        if surplus > 0 and costs[name] <= budget:
            chosen.append(name)
            surplus -= shares[name]
            budget -= costs[name]
    return chosen


def spent(costs: Mapping[str, float], raised: Sequence[str]) -> float:
    return sum(costs[name] for name in raised)


def _excess(drift: Drift, limits: Drift) -> float:
    """By what factor the drift is over the search's aim."""
    return drift.ratio_to(limits) / HEADROOM
