"""How far probabilities may move. A question's change is the largest over its options."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from jevref.errors import JevrefError


@dataclass(frozen=True)
class Drift:
    """The change in probability over a set of questions, measured or allowed."""

    mean: float
    p95: float
    worst: float

    def over(self, limits: "Drift") -> list[str]:
        """The names of the figures that are not within their limits. NaN is within none."""
        allowed = asdict(limits)
        return [name for name, figure in asdict(self).items() if not figure <= allowed[name]]

    def ratio_to(self, limits: "Drift") -> float:
        """The largest of the figures, each in units of its limit."""
        return max(self.mean / limits.mean, self.p95 / limits.p95, self.worst / limits.worst)

    def __str__(self) -> str:
        return f"mean {self.mean:.2g}, 95th percentile {self.p95:.2g}, worst {self.worst:.2g}"


_EIGHT_BITS = Drift(mean=0.015, p95=0.025, worst=0.05)
_FOUR_BITS = Drift(mean=0.03, p95=0.10, worst=0.25)
DEFAULT_LIMITS = {
    "fp32": Drift(mean=1e-4, p95=1e-4, worst=1e-4),
    "fp16": Drift(mean=0.002, p95=0.005, worst=0.02),
    "bf16": _EIGHT_BITS,  # a checkpoint's dtype, which keeps 8 significant bits
    "q8": _EIGHT_BITS,
    "int8": _EIGHT_BITS,
    "q4": _FOUR_BITS,
    "q4f16": _FOUR_BITS,
}

Overrides = Mapping[str, float | None]


def limits_for(precision: str, overrides: Overrides | None = None, against: str = "fp32") -> Drift:
    """The default limits of the coarser of two precisions, with any of "mean", "p95" and "worst"
    replaced."""
    given = {name: limit for name, limit in (overrides or {}).items() if limit is not None}
    for name, limit in given.items():
        if name not in ("mean", "p95", "worst"):
            raise JevrefError(f"There is no limit {name!r}. Set 'mean', 'p95' or 'worst'.")
        if not (math.isfinite(limit) and limit > 0):
            raise JevrefError(f"The limit on {name} is {limit}. Give a number above 0.")
    defaults = max(DEFAULT_LIMITS[precision], DEFAULT_LIMITS[against], key=lambda one: one.worst)
    if defaults.mean == defaults.worst and "worst" in given:  # the other two only restate it
        given = {"mean": given["worst"], "p95": given["worst"], **given}
    return replace(defaults, **given)


def pack_tolerance(precision: str) -> float:
    """How far an answer may move when its request runs alone.

    A pack changes the order of sums. Where activations are 16-bit, that flips their rounding.
    """
    rounded_as = {"fp16": "fp16", "q4f16": "fp16", "bf16": "bf16"}.get(precision, "fp32")
    return DEFAULT_LIMITS[rounded_as].worst
