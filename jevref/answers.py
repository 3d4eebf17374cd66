"""An answer, and the arithmetic from logits to answers that families share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jevref.plan import Arrays
from jevref.questions import Question, QuestionType
from jevref.request import Request
from jevref.settings import Settings
from jevref.values import Json

Probabilities = NDArray[np.float64]


@dataclass(frozen=True)
class Answer:
    """The distribution for one question. A family's extras read as attributes too."""

    type: QuestionType
    # Keyed by a choice's keys, by "0".. for a score, and by "false" and "true" for a noul.
    probabilities: dict[str, float]
    confidence: float
    # Before any temperature, keyed like `probabilities`.
    logits: dict[str, float] | None = None
    # A score's levels.
    legend: dict[str, Json] | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    # For each extra that thresholds decide: how far it is from changing, as a probability or as
    # a share of its threshold. The gate excuses a change where this is small.
    margins: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def choice(self) -> str:
        """The likeliest key; the first of them in a tie."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def score(self) -> float | None:
        """A score's expected level."""
        if self.type != "score":
            return None
        return sum(level * p for level, p in enumerate(self.probabilities.values()))

    @property
    def noul(self) -> float | None:
        """A noul's probability of being true."""
        return self.probabilities["true"] if self.type == "noul" else None

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["extras"][name]
        except KeyError:
            raise AttributeError(f"This answer has no field {name!r}") from None

    def to_dict(self) -> dict[str, Any]:
        """The wire form, with the fields that jevref adds to it."""
        optional = {"legend": self.legend, "logits": self.logits}
        return {
            "type": self.type,
            self.type: getattr(self, self.type),
            "probabilities": dict(self.probabilities),
            "confidence": self.confidence,
            **{name: dict(value) for name, value in optional.items() if value is not None},
            **self.extras,
        }


def softmax(logits: ArrayLike, temperature: float = 1.0) -> Probabilities:
    scaled = np.asarray(logits, dtype=np.float64) / temperature
    weights = np.exp(scaled - scaled.max())
    return weights / weights.sum()


def top_probability(probabilities: Probabilities) -> float:
    return float(probabilities.max())


def entropy_confidence(probabilities: Probabilities) -> float:
    """1 - H / ln n."""
    if len(probabilities) == 1:
        return 1.0
    present = probabilities[probabilities > 0]
    entropy = -float(present @ np.log(present))
    return min(max(1 - entropy / math.log(len(probabilities)), 0.0), 1.0)


def typesafe_choice_confidence(probabilities: Probabilities) -> float:
    """How far the top probability is from chance, on the way to 1."""
    count = len(probabilities)
    return 1.0 if count == 1 else (count * float(probabilities.max()) - 1) / (count - 1)


def typesafe_score_confidence(probabilities: Probabilities) -> float:
    """1 less the mean distance from the mode, in units of an even spread's from the middle."""
    if len(probabilities) == 1:
        return 1.0
    levels = np.arange(len(probabilities))
    spread = probabilities @ np.abs(levels - probabilities.argmax())
    return max(0.0, 1 - float(spread / np.abs(levels - levels.mean()).mean()))


Confidence = Mapping[QuestionType, Callable[[Probabilities], float]]

# A type that is left out gets the top probability.
TOP_PROBABILITY: Confidence = {}
ENTROPY: Confidence = {"choice": entropy_confidence, "score": entropy_confidence}
TYPESAFE: Confidence = {"choice": typesafe_choice_confidence, "score": typesafe_score_confidence}


@dataclass(frozen=True)
class Readout:
    """How a maker turns a distribution into an answer.

    Called, it is the whole answer step of a family with one row of logits per question.
    """

    confidence: Confidence
    render_level: Callable[[Json], Json] = lambda level: level

    def __call__(
        self, request: Request, outputs: Sequence[Arrays], settings: Settings
    ) -> dict[str, Answer]:
        return {
            question.name: self.from_logits(
                question, output["logits"], settings.temperature[question.type]
            )
            for question, output in zip(request.questions, outputs, strict=True)
        }

    def from_one_row(
        self, request: Request, outputs: Sequence[Arrays], settings: Settings
    ) -> dict[str, Answer]:
        """The answer step of a family whose one row has the logits of all questions in turn."""
        ends = np.cumsum([len(question.options) for question in request.questions])
        parts = np.split(outputs[0]["logits"], ends[:-1])
        return self(request, [{"logits": part} for part in parts], settings)

    def from_logits(
        self, question: Question, logits: NDArray[Any], temperature: float, **extras: Any
    ) -> Answer:
        """Calibrate logits that are in the order of `question.options`; any more are padding."""
        logits = logits[: len(question.options)]
        answer = self.from_probabilities(question, softmax(logits, temperature), **extras)
        return replace(answer, logits=dict(zip(question.options, logits.tolist(), strict=True)))

    def from_probabilities(
        self, question: Question, probabilities: Probabilities, **extras: Any
    ) -> Answer:
        legend: dict[str, Json] | None = None
        if question.type == "score":
            # Clients cannot parse a null level, so it shows its index.
            levels = {key: self.render_level(level) for key, level in question.options.items()}
            legend = {key: key if level is None else level for key, level in levels.items()}
        return Answer(
            type=question.type,
            probabilities=dict(zip(question.options, probabilities.tolist(), strict=True)),
            confidence=self.confidence.get(question.type, top_probability)(probabilities),
            legend=legend,
            extras=extras,
        )


def rows_per_question(
    request: Request, outputs: Sequence[Arrays], count: Callable[[Question], int]
) -> Iterator[tuple[Question, list[NDArray[Any]]]]:
    """Each question with the logits of its rows, for families in which it has several."""
    remaining = iter(outputs)
    for question in request.questions:
        yield question, [output["logits"] for output in islice(remaining, count(question))]
