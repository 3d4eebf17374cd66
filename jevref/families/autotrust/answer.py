from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jevref.answers import TYPESAFE, Answer, Probabilities, Readout, rows_per_question, softmax
from jevref.families.autotrust import strategies
from jevref.families.autotrust.settings import TRAINED_CHOICES, AutoTrustSettings
from jevref.plan import Arrays
from jevref.questions import Question
from jevref.request import Request

_READOUT = Readout(TYPESAFE)


@dataclass(frozen=True)
class FirstRound:
    """A question's passes: the options that each one showed, and what it gave."""

    question: Question
    strategy: str
    passes: list[list[int]]
    logits: list[NDArray[Any]]
    readings: list[Probabilities]


def first_round(
    request: Request, outputs: Sequence[Arrays], settings: AutoTrustSettings
) -> Iterator[FirstRound]:
    passes = {
        one.name: strategies.first_passes(one, request, settings) for one in request.questions
    }
    for question, rows in rows_per_question(request, outputs, lambda one: len(passes[one.name])):
        shown, temperature = passes[question.name], settings.temperature[question.type]
        readings = [
            softmax(row[: len(one)], temperature) for row, one in zip(rows, shown, strict=True)
        ]
        yield FirstRound(
            question, strategies.strategy_for(question, request, settings), shown, rows, readings
        )


def answer(
    request: Request, outputs: Sequence[Arrays], settings: AutoTrustSettings
) -> dict[str, Answer]:
    rounds = list(first_round(request, outputs, settings))
    finals = iter(outputs[sum(len(one.passes) for one in rounds) :])
    answers = {}
    for one in rounds:
        question, temperature = one.question, settings.temperature[one.question.type]
        passes = len(one.passes) + (one.strategy == "tournament")
        extras = {"adaptation": one.strategy, "num_model_requests": passes}
        if one.strategy == "tournament":
            final = softmax(next(finals)["logits"][:TRAINED_CHOICES], temperature)
            joined = strategies.tournament(one.passes, one.readings, final)
            answers[question.name] = _READOUT.from_probabilities(question, joined, **extras)
        elif one.strategy == "permute":
            joined = strategies.average(one.passes, one.readings)
            answers[question.name] = _READOUT.from_probabilities(question, joined, **extras)
        else:
            answers[question.name] = _READOUT.from_logits(
                question, one.logits[0], temperature, **extras
            )
    return answers
