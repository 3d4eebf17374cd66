"""Where each point and tick of the HTML report's plots goes. The page's template draws them."""

import math
from dataclasses import dataclass, field

from jevref.questions import QUESTION_TYPES
from jevref_verify.compare import Change, Comparison

_LEAST_CHANGE = 1e-8  # a log axis has no room for 0


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    logarithmic: bool = False

    def at(self, value: float) -> float:
        """From 0 at the axis's start to 1 at its end."""
        scale = math.log if self.logarithmic else float
        value = min(max(value, self.low), self.high)
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    change: Change


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    points: list[Point]
    # Dashed lines, as (x1, y1, x2, y2).
    guides: list[tuple[float, float, float, float]] = field(default_factory=list)


def plots_of(comparison: Comparison) -> list[Plot]:
    changes, limit = comparison.changes, comparison.limits.worst
    if not changes:
        return []
    quarters = {value: f"{value:g}" for value in (0, 0.25, 0.5, 0.75, 1)}
    # Each question is drawn by the option that moved most.
    moved = [max(change.options, key=lambda one: abs(one[1] - one[2])) for change in changes]
    against = Plot(
        "Reference against export",
        Axis("probability in the reference", 0, 1, quarters),
        Axis("in the export", 0, 1, quarters),
        [Point(x, y, change) for (_, x, y), change in zip(moved, changes, strict=True)],
        [(0, 0, 1, 1)],
    )

    sizes = [max(change.size, _LEAST_CHANGE) for change in changes] + [limit]
    drift = _log_axis("change in probability", sizes, 10, "{:.0e}")
    lengths = _log_axis("tokens in the longest row", [max(c.tokens, 1) for c in changes], 2, "{:,}")
    by_length = Plot(
        "Drift by length",
        lengths,
        drift,
        [Point(change.tokens, change.size, change) for change in changes],
        [(lengths.low, limit, lengths.high, limit)],
    )

    kinds = Axis("question type", -0.5, 2.5, dict(enumerate(QUESTION_TYPES)))
    places = {kind: place for place, kind in kinds.ticks.items()}
    spread = [
        Point(places[change.wanted.type] + 0.6 * (index * 0.618 % 1 - 0.5), change.size, change)
        for index, change in enumerate(changes)
    ]
    by_type = Plot("Drift by type", kinds, drift, spread, [(kinds.low, limit, kinds.high, limit)])
    return [against, by_length, by_type]


def _log_axis(title: str, values: list[float], base: int, form: str) -> Axis:
    lowest = math.floor(math.log(min(values), base))
    highest = math.floor(math.log(max(values), base) + 1e-9) + 1
    powers = range(lowest, highest + 1, 1 + (highest - lowest) // 8)
    ticks = {base**power: form.format(base**power) for power in powers}
    return Axis(title, base**lowest, base**highest, ticks, logarithmic=True)
