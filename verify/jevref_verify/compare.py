"""Running fixtures through a decider, and comparing the outcomes of two."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from jevref.decider import Decider
from jevref.errors import JevrefError, NonFiniteError, RequestError
from jevref.progress import track
from jevref.result import Result
from jevref_verify.fixtures import Fixture
from jevref_verify.limits import Drift

Outcome = Result | JevrefError


@dataclass
class Comparison:
    """How one decider's answers differ from a reference's. True only if it passes."""

    limits: Drift
    # The change in probability of each question that was compared, and where it is.
    changes: list[tuple[float, str]] = field(default_factory=list)
    changed_answers: int = 0
    refused_by_both: int = 0
    # Differences that no limit excuses.
    faults: list[str] = field(default_factory=list)

    @property
    def drift(self) -> Drift | None:
        if not self.changes:
            return None
        changes = np.array([change for change, _ in self.changes])
        return Drift(float(changes.mean()), float(np.percentile(changes, 95)), float(changes.max()))

    @property
    def failures(self) -> list[str]:
        """Every reason why this does not pass."""
        if (drift := self.drift) is None:
            return self.faults or ["No question was compared."]
        place = {"worst": f", at {max(self.changes)[1]}"}
        return self.faults + [
            f"{name} is {getattr(drift, name):.3g}{place.get(name, '')}; "
            f"the limit is {getattr(self.limits, name):g}."
            for name in drift.over(self.limits)
        ]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "questions": len(self.changes),
            **(asdict(self.drift) if self.drift else dict.fromkeys(asdict(self.limits))),
            "changed_answers": self.changed_answers,
            "refused_by_both": self.refused_by_both,
            "limits": asdict(self.limits),
            "failures": self.failures,
        }


@dataclass(frozen=True)
class Reference:
    """A decider's outcomes on some fixtures, worked out once for any number of comparisons."""

    fixtures: Sequence[Fixture]
    outcomes: Sequence[Outcome]

    @classmethod
    def run(
        cls, decider: Decider, fixtures: Sequence[Fixture], what: str = "fixtures"
    ) -> "Reference":
        if not fixtures:
            raise JevrefError(f"There are no {what}, so nothing can be compared. Give some.")
        outcomes = _run(decider, fixtures, what)
        if all(isinstance(one, RequestError) or _no_answers(one) for one in outcomes):
            reason = f" The first refusal: {outcomes[0]}" * isinstance(outcomes[0], RequestError)
            raise JevrefError(
                f"{decider.info.model} answers none of the {len(fixtures)} {what}, so nothing "
                f"can be compared.{reason}"
            )
        return cls(fixtures, outcomes)

    def compare(self, decider: Decider, limits: Drift, what: str = "fixtures") -> Comparison:
        return self.judge(_run(decider, self.fixtures, what), limits)

    def judge(self, outcomes: Sequence[Outcome], limits: Drift) -> Comparison:
        comparison = Comparison(limits)
        for fixture, wanted, got in zip(self.fixtures, self.outcomes, outcomes, strict=True):
            if fault := _fault(wanted, got):
                comparison.faults.append(f"Request {fixture['id']!r}: {fault}")
            elif isinstance(wanted, Result) and isinstance(got, Result):
                for name, answer in wanted.answers.items():
                    other = got.answers[name]
                    change = max(
                        abs(probability - other.probabilities[key])
                        for key, probability in answer.probabilities.items()
                    )
                    comparison.changes.append((change, f"{name!r} of request {fixture['id']!r}"))
                    comparison.changed_answers += answer.choice != other.choice
            else:
                comparison.refused_by_both += 1
        return comparison


def _run(decider: Decider, fixtures: Sequence[Fixture], what: str) -> list[Outcome]:
    doing = f"Running {len(fixtures)} {what} in {decider.info.backend} {decider.info.precision}"
    return list(track(decider.decide_many(fixtures, return_errors=True), doing, len(fixtures)))


def _no_answers(outcome: Outcome) -> bool:
    return isinstance(outcome, Result) and not outcome.answers


def _fault(wanted: Outcome, got: Outcome) -> str | None:
    """What differs between two outcomes, besides the values of their probabilities."""
    for side, outcome in [("reference", wanted), ("export", got)]:
        if _not_finite(outcome):
            return f"the {side} gave NaN or infinity."
    if isinstance(wanted, JevrefError):
        return None if isinstance(got, JevrefError) else f"only the reference refused: {wanted}"
    if isinstance(got, JevrefError):
        return f"only the export refused: {got}"
    if _options(wanted) != _options(got):
        return "the answers have other questions or options."
    if [one.input_ids for one in wanted.prompts] != [one.input_ids for one in got.prompts]:
        return "the token ids differ."
    if wanted.truncated != got.truncated:
        return "only one side cut the text."
    return None


def _not_finite(outcome: Outcome) -> bool:
    if isinstance(outcome, JevrefError):
        return isinstance(outcome, NonFiniteError)
    values = [p for answer in outcome.answers.values() for p in answer.probabilities.values()]
    return not np.isfinite(values).all()


def _options(result: Result) -> dict[str, list[str]]:
    return {name: list(answer.probabilities) for name, answer in result.answers.items()}
