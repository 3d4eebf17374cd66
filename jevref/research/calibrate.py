"""Fits a temperature for each type of question."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from jevref.answers import softmax
from jevref.data.labels import Labelled, split
from jevref.decider import Decider
from jevref.errors import JevrefError
from jevref.questions import QUESTION_TYPES
from jevref.research.evaluate import answered, predictions_of
from jevref.research.metrics import Figure, Prediction, Predictions

logger = logging.getLogger("jevref")

BOUNDS = (0.05, 20.0)
FEWEST_FITTED, FEWEST_HELD_OUT = 20, 5  # questions of one type


@dataclass(frozen=True)
class Fit:
    type: str
    temperature: float
    fitted: int
    held_out: int
    # On the held-out questions: under the model's own calibration, and under the new one.
    before: dict[str, Figure]
    after: dict[str, Figure]


def calibrate(
    decider: Decider, rows: Sequence[Labelled], held_out: float = 0.3, seed: int = 0
) -> tuple[list[Fit], int]:
    """A fit for each type that has enough questions, and the number of rows that were refused."""
    if not 0 < held_out < 1:
        raise JevrefError(f"held_out is {held_out}. Give a share above 0 and below 1.")
    fitting, judging = split(rows, held_out, seed)
    ordered, uncalibrated = (
        [*fitting, *judging],
        decider.info.settings.adjusted({"temperature": 1.0}),
    )
    own: list[Prediction] = []
    raw: list[Prediction] = []
    for number, job, result in answered(decider, ordered, decider.info.model):
        own += predictions_of(number, ordered[number], result.answers)
        raw += predictions_of(
            number, ordered[number], decider.family.answer(job.request, job.outputs, uncalibrated)
        )

    fits = []
    for kind in (kind for kind in QUESTION_TYPES if any(one.type == kind for one in raw)):
        fitted = [one for one in raw if one.type == kind and one.row < len(fitting)]
        before, apart = (
            [one for one in some if one.type == kind and one.row >= len(fitting)]
            for some in (own, raw)
        )
        if len(fitted) < FEWEST_FITTED or len(apart) < FEWEST_HELD_OUT:
            logger.warning(
                "warning: %d %s questions are too few, and keep their temperature.",
                len(fitted) + len(apart),
                kind,
            )
            continue
        temperature = fit_temperature(fitted)
        after = [
            replace(one, probabilities=softmax(_logs(one.probabilities), temperature).tolist())
            for one in apart
        ]
        figures = (Predictions(some).figures(seed) for some in (before, after))
        fits.append(Fit(kind, temperature, len(fitted), len(apart), *figures))
        _remark_on(fits[-1])
    if not fits:
        raise JevrefError(
            f"No type has {FEWEST_FITTED} labelled questions to fit on and {FEWEST_HELD_OUT} "
            "to judge by. Give more rows."
        )
    return fits, len(rows) - len({one.row for one in raw})


def fit_temperature(listed: Sequence[Prediction]) -> float:
    """The one with the least log loss. The loss is convex in its inverse, so it has one minimum."""
    found = Predictions(listed)
    padding = np.arange(found.probabilities.shape[1]) >= np.array(
        [[len(one.probabilities)] for one in listed]
    )
    logs = np.where(padding, -np.inf, _logs(found.probabilities))

    def loss(log_temperature: float) -> float:
        scaled = scipy.special.log_softmax(logs / math.exp(log_temperature), axis=1)
        return -float(scaled[np.arange(len(listed)), found.right].mean())

    return math.exp(scipy.optimize.minimize_scalar(loss, bounds=np.log(BOUNDS), method="bounded").x)


def file_content(fits: Sequence[Fit]) -> dict[str, Any]:
    return {"per_kind": {fit.type: fit.temperature for fit in fits}, "others": "unchanged"}


def _logs(probabilities: Any) -> Any:
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))


def _remark_on(fit: Fit) -> None:
    if not BOUNDS[0] * 1.01 < fit.temperature < BOUNDS[1] / 1.01:
        logger.warning(
            "warning: the temperature of %s is at its bound, %.2f. The model gets all of these "
            "questions right, or does no better than chance.",
            fit.type,
            fit.temperature,
        )
    if fit.after["log_loss"].value > fit.before["log_loss"].value:
        logger.warning(
            "warning: on the held-out %s questions, the model's own calibration was better.",
            fit.type,
        )
