"""How right and how well calibrated some answers are, with bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats
import sklearn
from numpy.typing import NDArray
from sklearn import calibration, metrics

Floats = NDArray[np.float64]

BINS = 10
COVERAGES = (0.25, 0.5, 0.75, 0.9, 1.0)
RESAMPLES = 500


@dataclass(frozen=True)
class Prediction:
    row: int  # the questions of one row are resampled together
    type: str
    probabilities: Sequence[float]
    right: int


@dataclass(frozen=True)
class Figure:
    """A value, and its 95% interval."""

    value: float
    low: float
    high: float


class Predictions:
    """Questions with fewer options than others are padded with options of probability 0."""

    def __init__(self, listed: Sequence[Prediction]) -> None:
        widest = max(2, *(len(one.probabilities) for one in listed))
        self.probabilities = np.zeros((len(listed), widest))
        for line, one in zip(self.probabilities, listed, strict=True):
            line[: len(one.probabilities)] = one.probabilities
        self.right = np.array([one.right for one in listed])
        self.rows = np.unique([one.row for one in listed], return_inverse=True)[1]
        self.chosen, self.confidence = self.probabilities.argmax(1), self.probabilities.max(1)
        self.hits = self.chosen == self.right

    def values(self, weights: Floats | None = None) -> dict[str, float]:
        weights = np.ones(len(self.right)) if weights is None else weights
        options = {"sample_weight": weights, "labels": range(self.probabilities.shape[1])}
        bins = np.digitize(self.confidence, np.linspace(0, 1, BINS + 1)[1:-1], right=True)
        gaps = np.bincount(bins, weights * (self.hits - self.confidence))
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            found = {
                "accuracy": metrics.accuracy_score(self.right, self.chosen, sample_weight=weights),
                "log_loss": metrics.log_loss(self.right, self.probabilities, **options),
                "brier": metrics.brier_score_loss(
                    self.right, self.probabilities, scale_by_half=False, **options
                ),
                "calibration_error": abs(gaps).sum() / weights.sum(),
            }
        return {name: float(value) for name, value in found.items()}

    def figures(self, seed: int) -> dict[str, Figure]:
        """The same seed draws the same rows, so two models' intervals are paired."""
        values, rows = self.values(), np.arange(self.rows.max() + 1)
        if len(rows) < 2:
            return {name: Figure(value, value, value) for name, value in values.items()}

        def resampled(drawn: NDArray[Any]) -> list[float]:
            return list(
                self.values(
                    np.bincount(drawn, minlength=len(rows))[self.rows].astype(float)
                ).values()
            )

        interval = scipy.stats.bootstrap(
            (rows,),
            resampled,
            n_resamples=RESAMPLES,
            batch=16,
            vectorized=False,
            method="percentile",
            rng=seed,
        ).confidence_interval
        bounds = zip(values.items(), interval.low, interval.high, strict=True)
        return {name: Figure(value, float(low), float(high)) for (name, value), low, high in bounds}

    def accuracy_at(self, coverages: Sequence[float]) -> dict[float, float]:
        """On the most confident share of the questions. Ties count in proportion."""
        _, ranks, counts = np.unique(-self.confidence, return_inverse=True, return_counts=True)
        taken, hits = (np.cumsum([0, *one]) for one in (counts, np.bincount(ranks, self.hits)))
        sizes = np.ceil(np.array(coverages) * len(self.hits) - 1e-9)
        return dict(zip(coverages, (np.interp(sizes, taken, hits) / sizes).tolist(), strict=True))

    def reliability(self) -> list[tuple[float, float]]:
        """(mean confidence, accuracy) in each bin that has questions."""
        accuracy, confidence = calibration.calibration_curve(
            self.hits.astype(int), self.confidence.clip(0, 1), n_bins=BINS, pos_label=1
        )
        return list(zip(confidence.tolist(), accuracy.tolist(), strict=True))
