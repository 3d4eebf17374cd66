"""How one decider's outcomes differ from a reference's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from jevref_verify.fixtures import Fixture
from jevref_verify.limits import Drift
from jevref_verify.outcomes import Answered, Outcome

# A top answer that changes is a near tie if the reference had the two options this close.
NEAR_TIE = 0.05
WORST_SHOWN = 5


@dataclass(frozen=True)
class Case:
    """A request, and what the reference made of it."""

    request: Fixture
    outcome: Outcome
    probe: bool = False


@dataclass(frozen=True)
class Change:
    """One question on both sides."""

    case: Case
    question: str
    got: Answered

    @property
    def wanted(self) -> Answered:
        return self.case.outcome.answers[self.question]

    @cached_property
    def size(self) -> float:
        return max(abs(reference - got) for _, reference, got in self.options)

    @property
    def options(self) -> list[tuple[str, float, float]]:
        """Each key, with its probability in the reference and on the other side."""
        got = self.got.probabilities
        return [(key, wanted, got[key]) for key, wanted in self.wanted.probabilities.items()]

    @property
    def flipped(self) -> bool:
        return self.wanted.choice != self.got.choice

    @property
    def near_tie(self) -> bool:
        reference = self.wanted.probabilities
        return reference[self.wanted.choice] - reference[self.got.choice] < NEAR_TIE

    @property
    def tokens(self) -> int:
        """The length of the request's longest row."""
        return max(map(len, self.case.outcome.token_ids), default=0)

    def __str__(self) -> str:
        return f"{self.question!r} of request {self.case.request['id']!r}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "request": self.case.request["id"],
            "question": self.question,
            "change": self.size,
            "reference": self.wanted.probabilities,
            "export": self.got.probabilities,
        }


@dataclass
class Comparison:
    """True only if it passes."""

    limits: Drift
    changes: list[Change] = field(default_factory=list)
    refused_by_both: int = 0
    flags_at_thresholds: int = 0  # that changed, and were too near their threshold to count
    # Differences that no limit excuses, and the requests that they showed on.
    faults: list[str] = field(default_factory=list)
    faulty: list[Fixture] = field(default_factory=list)
    largest_fp16: float | None = None
    parting: str | None = None  # where the hidden states part, if that was asked for

    def add(self, cases: Sequence[Case], outcomes: Sequence[Outcome]) -> "Comparison":
        for case, got in zip(cases, outcomes, strict=True):
            if fault := _fault(case.outcome, got):
                self.blame(case.request, fault)
            elif got.status == "refused":
                self.refused_by_both += 1
            else:
                for name, answer in got.answers.items():
                    self.changes.append(Change(case, name, answer))
                    for fault in self._extras(self.changes[-1]):
                        self.blame(case.request, fault)
        return self

    def blame(self, request: Fixture, fault: str) -> None:
        self.faults.append(f"Request {request['id']!r}: {fault}")
        self.faulty.append(request)

    @property
    def drift(self) -> Drift | None:
        """Probes count towards the worst alone, so that they cannot water the others down."""
        sizes = [change.size for change in self.changes if not change.case.probe]
        if not sizes:
            return None
        worst = max(change.size for change in self.changes)
        return Drift(float(np.mean(sizes)), float(np.percentile(sizes, 95)), worst)

    @property
    def worst_changes(self) -> list[Change]:
        """The largest changes, if they broke a limit."""
        by_size = sorted(self.changes, key=lambda change: -change.size)
        return by_size[:WORST_SHOWN] if self.exceeded else []

    @property
    def worst_requests(self) -> list[Fixture]:
        """The requests that explain a failure best, the worst first."""
        drifted = [change.case.request for change in self.worst_changes]
        return drifted + self.faulty[:WORST_SHOWN]

    @property
    def exceeded(self) -> dict[str, str]:
        """A sentence for each limit that is broken."""
        if (drift := self.drift) is None:
            return {}
        place = {"worst": f", at {max(self.changes, key=lambda change: change.size)}"}
        return {
            name: f"{name} is {getattr(drift, name):.3g}{place.get(name, '')}; "
            f"the limit is {getattr(self.limits, name):g}."
            for name in drift.over(self.limits)
        }

    @property
    def failures(self) -> list[str]:
        """Every reason why this does not pass."""
        if self.drift is None:
            return self.faults or ["No question was compared."]
        return [*self.exceeded.values(), *self.faults]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    @property
    def counts(self) -> dict[str, int]:
        probed = sum(change.case.probe for change in self.changes)
        flipped = [change for change in self.changes if change.flipped]
        near_ties = sum(change.near_tie for change in flipped)
        return {
            "questions": len(self.changes) - probed,
            "probe_questions": probed,
            "changed_answers": len(flipped),
            "near_ties": near_ties,
            "clear_flips": len(flipped) - near_ties,
            "flags_at_thresholds": self.flags_at_thresholds,
            "refused_by_both": self.refused_by_both,
        }

    def to_dict(self) -> dict[str, Any]:
        """The verdict and its figures. If it passed, nothing in them comes from a request."""
        drift, failures, largest = self.drift, self.failures, self.largest_fp16
        record = {
            "passed": not failures,
            **(asdict(drift) if drift else dict.fromkeys(asdict(self.limits))),
            **self.counts,
            "limits": asdict(self.limits),
            "failures": failures,
        }
        if largest is not None:
            record["largest_fp16"] = largest if math.isfinite(largest) else None
        if failures:
            record["worst_questions"] = [change.to_dict() for change in self.worst_changes]
        if self.parting:
            record["parting"] = self.parting
        return record

    def _extras(self, change: Change) -> Iterator[str]:
        wanted, got, limit = change.wanted, change.got, self.limits.worst
        for name, value in wanted.extras.items():
            if not abs(value - got.extras[name]) <= limit:
                moved = f"from {value:.4g} to {got.extras[name]:.4g}"
                yield f"{name} of {change.question!r} went {moved}; the limit is {limit:g}."
        for name, flag in wanted.flags.items():
            if (other := got.flags[name].value) == flag.value:
                continue
            if flag.margin <= limit:
                self.flags_at_thresholds += 1
            else:
                yield f"{name} of {change.question!r} went from {flag.value!r} to {other!r}."


def _fault(wanted: Outcome, got: Outcome) -> str | None:
    """What differs between two outcomes, besides the values in their answers."""
    for side, outcome in [("reference", wanted), ("export", got)]:
        if outcome.status == "broken":
            return f"the {side} failed: {outcome.message}"
        values = [p for answer in outcome.answers.values() for p in answer.probabilities.values()]
        if not np.isfinite(values).all():
            return f"the {side} gave NaN or infinity."
    if wanted.status != got.status:
        side = "export" if got.status == "refused" else "reference"
        return f"only the {side} refused: {wanted.message or got.message}"
    if wanted.token_ids != got.token_ids:
        return f"the token ids differ, {_first_difference(wanted.token_ids, got.token_ids)}."
    if wanted.truncated != got.truncated:
        return f"only the {'export' if got.truncated else 'reference'} cut the text."
    if _fields(wanted) != _fields(got):
        return "the answers have other questions, options or extras."
    return None


def _first_difference(wanted: list[list[int]], got: list[list[int]]) -> str:
    rows = enumerate(zip_longest(wanted, got, fillvalue=()))
    return next(
        f"first at token {place} of row {row}: {theirs} for {ours}"
        for row, pair in rows
        for place, (ours, theirs) in enumerate(zip_longest(*pair, fillvalue="nothing"))
        if ours != theirs
    )


def _fields(outcome: Outcome) -> dict[str, list[list[str]]]:
    return {
        name: [list(answer.probabilities), sorted(answer.extras), sorted(answer.flags)]
        for name, answer in outcome.answers.items()
    }
