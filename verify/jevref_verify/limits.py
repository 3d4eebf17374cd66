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

    def __str__(self) -> str:
        return f"mean {self.mean:.2g}, 95th percentile {self.p95:.2g}, worst {self.worst:.2g}"


DEFAULT_LIMITS = {
    "fp32": Drift(mean=1e-4, p95=1e-4, worst=1e-4),
    "int8": Drift(mean=0.015, p95=0.025, worst=0.05),
}

Overrides = Mapping[str, float | None]


def limits_for(precision: str, overrides: Overrides | None = None) -> Drift:
    """The default limits of a precision, with any of "mean", "p95" and "worst" replaced."""
    given = {name: limit for name, limit in (overrides or {}).items() if limit is not None}
    for name, limit in given.items():
        if name not in ("mean", "p95", "worst"):
            raise JevrefError(f"There is no limit {name!r}. Set 'mean', 'p95' or 'worst'.")
        if not (math.isfinite(limit) and limit > 0):
            raise JevrefError(f"The limit on {name} is {limit}. Give a number above 0.")
    limits = replace(DEFAULT_LIMITS[precision], **given)
    if precision == "fp32" and "worst" in given:  # its other two only restate that one
        limits = replace(limits, **{"mean": limits.worst, "p95": limits.worst, **given})
    return limits
