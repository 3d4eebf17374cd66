"""The path of a request: prompt, backend, answer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, Self, cast, overload

import numpy as np

from jevref.answers import Answer
from jevref.backends import Backend
from jevref.errors import JevrefError, NonFiniteError, RequestError
from jevref.families import Family
from jevref.packing import PASS_ROWS, PASS_TOKENS, network_inputs
from jevref.plan import Arrays, Plan, Usage
from jevref.questions import Questions
from jevref.request import Request, parse_request
from jevref.result import Prompt, Result
from jevref.settings import Settings
from jevref.tokenizer import Tokenizer

if TYPE_CHECKING:
    from jevref.backends.torch import TorchBackend
    from jevref.network import Network, Tensors

Requests = Iterable[Mapping[str, Any]]

WINDOW_TOKENS = 2 * PASS_TOKENS  # of rows, with a shared state counted in each, that run together


@dataclass(frozen=True)
class Info:
    """What a decider runs."""

    model: str
    revision: str | None
    family: str
    torso: str
    backend: Literal["torch", "onnxruntime"]
    precision: str
    device: str
    packed: bool
    # The network is transformers' own forward, as `plain=True` would give it.
    plain: bool
    # The longest row in which a sliding window hides nothing; None if there is no window.
    window: int | None
    settings: Settings


@dataclass
class Job:
    """A request on its way through one or more rounds."""

    request: Request
    plans: list[Plan]
    timings: dict[str, float]
    outputs: list[Arrays] = field(default_factory=list)
    outcome: Result | JevrefError | None = None
    # Any thread may set this. The passes that only this job needs are then left out.
    abandoned: bool = False


class Decider:
    """Answers requests with one model. Made by `jevref.load`; safe to call from threads."""

    def __init__(
        self,
        family: Family[Any],
        tokenizer: Tokenizer,
        backend: Backend,
        info: Info,
        truncate: bool = True,
    ) -> None:
        self.family = family
        self.tokenizer = tokenizer
        self.info = info
        self._backend: Backend | None = backend
        self._truncate = truncate

    def decide(
        self, state: Any, questions: Questions, *, images: Any = None, **family_options: Any
    ) -> Result:
        """Answer questions about a state, or raise a RequestError."""
        return next(self.decide_many([self._body(state, questions, images, family_options)]))

    @overload
    def decide_many(self, requests: Requests) -> Iterator[Result]: ...

    @overload
    def decide_many(
        self, requests: Requests, *, return_errors: bool
    ) -> Iterator[Result | JevrefError]: ...

    def decide_many(
        self, requests: Requests, *, return_errors: bool = False
    ) -> Iterator[Result | JevrefError]:
        """Answer `{"state", "questions"}` requests in order, reading one pass's worth ahead.

        A refused request raises when its turn comes. With `return_errors` its error is yielded
        in place of a result, and the rest are answered.
        """
        if isinstance(requests, Mapping | str):
            raise RequestError("decide_many takes an iterable of requests. For one, use decide.")
        for job in self.jobs(requests):
            outcome = job.outcome if isinstance(job, Job) else job
            assert outcome is not None
            if isinstance(outcome, JevrefError) and not return_errors:
                raise outcome
            yield outcome

    def jobs(self, requests: Requests) -> Iterator[Job | RequestError]:
        """Each request as a job that has been run, or as its refusal."""
        for window in self._windows(requests):
            self.run([job for job in window if isinstance(job, Job)])
            yield from window

    @property
    def module(self) -> "Network":
        """The torch network: `module(inputs(state, questions))["logits"]` is differentiable.

        Its weights may change from here on, so states are no longer kept between requests.
        """
        self._torch_backend.states.turn_off()
        return self._torch_backend.network

    def inputs(
        self, state: Any, questions: Questions, *, images: Any = None, **family_options: Any
    ) -> "Tensors":
        """A request as the input of `module`, all in one pass."""
        _, plan = self.plan(self._body(state, questions, images, family_options))
        self.backend.encode_images(plan.rows)
        return self._torch_backend.tensors(network_inputs(plan.rows, self.backend.layout))

    def parse(self, body: Mapping[str, Any]) -> Request:
        """Check a request against the family's rules."""
        rules, vision = self.family.rules, self.info.settings.vision
        request = parse_request(
            body, self.family.request_options, rules.default_type, rules.images_in_place
        )
        if request.images and vision is None:
            field = request.images[0].field
            raise RequestError(
                f"{field} is an image, but this model reads text only. Leave it out."
            )
        self.family.rules.check(request)
        return request

    def plan(self, body: Mapping[str, Any]) -> tuple[Request, Plan]:
        """Check a request and build its rows, without running the model."""
        request = self.parse(body)
        plan = self.family.prompt(request, self.info.settings, self.tokenizer)
        if plan.cuts and not self._truncate:
            raise RequestError(f"Truncation is off. {plan.cuts[0]} Shorten it, or allow cuts.")
        return request, plan

    def start(self, body: Mapping[str, Any]) -> Job:
        """Plan a request for `run`, or raise a RequestError."""
        started = perf_counter()
        request, plan = self.plan(body)
        return Job(request, [plan], {"plan": perf_counter() - started, "model": 0.0, "answer": 0.0})

    def run(self, jobs: Sequence[Job]) -> None:
        """Give each job its outcome, in shared passes."""
        while jobs := [job for job in jobs if job.outcome is None and not job.abandoned]:
            owners = [job for job in jobs for _ in job.plans[-1].rows]
            rows = [row for job in jobs for row in job.plans[-1].rows]
            lines: dict[int, Arrays] = {}
            started = perf_counter()
            for members, run_pass in self.backend.passes(rows):
                if not all(owners[index].abandoned for index in members):
                    self.backend.encode_images([rows[index] for index in members])
                    lines.update(zip(members, run_pass(), strict=True))
            per_token = (perf_counter() - started) / max(sum(map(len, rows)), 1)
            for index, line in sorted(lines.items()):
                owners[index].outputs.append(line)
            for job in jobs:
                job.timings["model"] += per_token * job.plans[-1].tokens
                if not job.abandoned:
                    self._finish_round(job)

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            raise JevrefError("This decider is closed. Load the model again.")
        return self._backend

    def with_backend(self, backend: Backend) -> "Decider":
        """The same prompts and answers around another way of running the network."""
        return Decider(self.family, self.tokenizer, backend, self.info, self._truncate)

    def close(self) -> None:
        """Let go of the weights."""
        self._backend = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        info = self.info
        return f"<Decider {info.model}: {info.family}, {info.backend} {info.precision}>"

    @property
    def _torch_backend(self) -> "TorchBackend":
        if self.info.backend != "torch":
            raise JevrefError("An export has no torch module. Load its source checkpoint.")
        return cast("TorchBackend", self.backend)

    def _body(
        self, state: Any, questions: Questions, images: Any, options: dict[str, Any]
    ) -> dict[str, Any]:
        for name in options:
            if name not in (*self.family.request_options, "id", "model"):
                known = ", ".join(self.family.request_options) or "none"
                raise RequestError(f"{name} is not an option of this model. It has: {known}.")
        return {"state": state, "questions": questions, "images": images, **options}

    def _windows(self, requests: Requests) -> Iterator[list[Job | RequestError]]:
        """Plan requests, and hand them on whenever there are enough to fill a pass."""
        window: list[Job | RequestError] = []
        tokens = 0
        for body in requests:
            try:
                window.append(job := self.start(body))
                tokens += job.plans[0].tokens
            except RequestError as error:
                window.append(error)
            if tokens >= WINDOW_TOKENS or len(window) >= PASS_ROWS:
                yield window
                window, tokens = [], 0
        yield window

    def _finish_round(self, job: Job) -> None:
        started = perf_counter()
        if not all(np.isfinite(output).all() for line in job.outputs for output in line.values()):
            job.outcome = NonFiniteError(
                f"{self.info.model} gave NaN or infinity in {self.info.precision}. "
                "Its weights are damaged, or it needs a higher precision."
            )
            return
        if follow_up := job.plans[-1].follow_up:
            try:
                job.plans.append(follow_up(job.outputs))
            except RequestError as error:
                job.outcome = error
        else:
            answers = self.family.answer(job.request, job.outputs, self.info.settings)
            job.outcome = self._result(job, answers)
        job.timings["answer"] += perf_counter() - started

    def _result(self, job: Job, answers: dict[str, Answer]) -> Result:
        usages = [plan.usage or Usage(plan.tokens) for plan in job.plans]
        return Result(
            model=self.info.model,
            answers=answers,
            cuts=[cut for plan in job.plans for cut in plan.cuts],
            usage=Usage(sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages)),
            timings=job.timings,
            prompts=[
                Prompt(row, self.tokenizer, follows_up=index > 0)
                for index, plan in enumerate(job.plans)
                for row in plan.rows
            ],
        )
