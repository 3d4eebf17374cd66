"""Runs models on labelled rows, and sums up each type of question."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jevref.answers import Answer
from jevref.cli.display import printable
from jevref.data.labels import Labelled
from jevref.decider import Decider, Job
from jevref.errors import JevrefError
from jevref.loading import load
from jevref.progress import track
from jevref.questions import QUESTION_TYPES
from jevref.research.metrics import COVERAGES, Figure, Prediction, Predictions
from jevref.result import Result
from jevref.variants import Variant

logger = logging.getLogger("jevref")

ALL_TYPES = "all"
_CURVE = tuple(percent / 100 for percent in range(2, 101, 2))


@dataclass(frozen=True)
class Summary:
    type: str
    questions: int
    metrics: dict[str, Figure]
    coverage: dict[float, float]  # accuracy on the most confident share
    coverage_curve: list[tuple[float, float]]
    reliability: list[tuple[float, float]]


@dataclass(frozen=True)
class Evaluation:
    models: dict[str, list[Summary]]
    refused: int  # rows that some model refused, which are left out for all


def evaluate(
    variants: Sequence[Variant],
    rows: Sequence[Labelled],
    seed: int = 0,
    calibration: str | None = None,
) -> Evaluation:
    by_model: dict[str, dict[int, list[Prediction]]] = {}
    for variant in variants:
        with load(variant.model, **variant.options, calibration=calibration) as decider:
            by_model[str(variant)] = {
                number: predictions_of(number, rows[number], result.answers)
                for number, _, result in answered(decider, rows, str(variant))
            }
    common = sorted(set.intersection(*map(set, by_model.values())))
    if not common:
        raise JevrefError("No row is answered by every model. Evaluate them one at a time.")
    summaries = {
        name: _summaries([one for number in common for one in by_row[number]], seed)
        for name, by_row in by_model.items()
    }
    return Evaluation(summaries, len(rows) - len(common))


def answered(
    decider: Decider, rows: Sequence[Labelled], name: str
) -> Iterator[tuple[int, Job, Result]]:
    """The rows that the model answers, by index. It warns of those that it refuses or cuts."""
    refusals, cut = [], 0
    jobs = track(decider.jobs(row.request for row in rows), f"Running {name}", len(rows))
    for number, job in enumerate(jobs):
        outcome = job.outcome if isinstance(job, Job) else job
        if isinstance(job, Job) and isinstance(outcome, Result):
            cut += outcome.truncated
            yield number, job, outcome
        else:
            refusals.append(printable(f"row {rows[number].id!r}: {outcome}"))
    if len(refusals) == len(rows):
        raise JevrefError(f"{name} refuses every row. The first is {refusals[0]}")
    if refusals:
        logger.warning(
            "warning: %s refuses %d rows, which are left out. The first is %s",
            name,
            len(refusals),
            refusals[0],
        )
    if cut:
        logger.warning("warning: %s cuts the text of %d rows.", name, cut)


def predictions_of(number: int, row: Labelled, answers: Mapping[str, Answer]) -> list[Prediction]:
    labelled = ((answers[name], key) for name, key in row.labels.items())
    return [
        Prediction(
            number,
            answer.type,
            [*answer.probabilities.values()],
            [*answer.probabilities].index(key),
        )
        for answer, key in labelled
    ]


def _summaries(listed: list[Prediction], seed: int) -> list[Summary]:
    groups: dict[str, list[Prediction]] = {
        kind: some
        for kind in QUESTION_TYPES
        if (some := [one for one in listed if one.type == kind])
    }
    if len(groups) > 1:
        groups[ALL_TYPES] = listed
    summaries = []
    for kind, some in groups.items():
        found = Predictions(some)
        curves = list(found.accuracy_at(_CURVE).items()), found.reliability()
        summaries.append(
            Summary(kind, len(some), found.figures(seed), found.accuracy_at(COVERAGES), *curves)
        )
    return summaries
