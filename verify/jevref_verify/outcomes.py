"""What the gate keeps of a decider's response to a request: all that it compares, as plain data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from jevref.answers import Answer
from jevref.decider import Decider
from jevref.errors import CheckpointError, JevrefError, NonFiniteError, RequestError
from jevref.progress import track
from jevref.result import Result
from jevref_verify.fixtures import Fixture


@dataclass(frozen=True)
class Flag:
    """An extra that thresholds decide, and how far it is from changing."""

    value: Any
    margin: float


@dataclass(frozen=True)
class Answered:
    type: str
    probabilities: dict[str, float]
    # The extras that are probabilities.
    extras: dict[str, float] = field(default_factory=dict)
    flags: dict[str, Flag] = field(default_factory=dict)

    @property
    def choice(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)


@dataclass(frozen=True)
class Outcome:
    # "broken" is the model's fault, where "refused" is the request's.
    status: Literal["answered", "refused", "broken"]
    message: str = ""
    # The rows of the first round. Later ones depend on answers, which a near tie may flip.
    token_ids: list[list[int]] = field(default_factory=list)
    truncated: bool = False
    answers: dict[str, Answered] = field(default_factory=dict)


def run(decider: Decider, requests: Sequence[Fixture], what: str | None = None) -> list[Outcome]:
    """The outcome of each request, packed as `decide_many` packs them. `what` shows progress."""
    responses = _responses(decider, requests)
    if what and requests:
        doing = f"Running {len(requests)} {what} in {decider.info.backend} {decider.info.precision}"
        responses = track(responses, doing, len(requests))
    return [_outcome(response, decider.family.probability_extras) for response in responses]


def _responses(decider: Decider, requests: Sequence[Fixture]) -> Iterator[Result | JevrefError]:
    """A graph that crashes on some shape has failed the gate, so that is an outcome too."""
    done = 0
    try:
        for response in decider.decide_many(requests, return_errors=True):
            yield response
            done += 1
    except CheckpointError as in_a_pack:
        singly = [_alone(decider, request) for request in requests[done:]]
        if not any(isinstance(response, CheckpointError) for response in singly):
            singly[0] = CheckpointError(f"when packed with others, {in_a_pack}")
        yield from singly


def _alone(decider: Decider, request: Fixture) -> Result | JevrefError:
    try:
        return next(decider.decide_many([request], return_errors=True))
    except CheckpointError as error:
        return error


def _outcome(response: Result | JevrefError, probability_extras: Sequence[str]) -> Outcome:
    if isinstance(response, NonFiniteError):
        return Outcome("broken", "it gave NaN or infinity.")
    if isinstance(response, JevrefError):
        return Outcome("refused" if isinstance(response, RequestError) else "broken", str(response))

    def answered(answer: Answer) -> Answered:
        extras = {name: answer.extras[name] for name in probability_extras if name in answer.extras}
        flags = {name: Flag(answer.extras[name], gap) for name, gap in answer.margins.items()}
        return Answered(answer.type, answer.probabilities, extras, flags)

    return Outcome(
        "answered",
        token_ids=[prompt.input_ids for prompt in response.prompts if not prompt.follows_up],
        truncated=response.truncated,
        answers={name: answered(answer) for name, answer in response.answers.items()},
    )
