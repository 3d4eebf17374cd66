"""The path of a request: prompt, backend, answer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, Self, cast, overload

import numpy as np

from jevref.answers import Answer
from jevref.backends import Backend, run_rows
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
class _Job:
    """A request on its way through one or more rounds."""

    request: Request
    plans: list[Plan]
    timings: dict[str, float]
    outputs: list[Arrays] = field(default_factory=list)
    outcome: Result | JevrefError | None = None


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
        for window in self._windows(requests):
            self._run([job for job in window if isinstance(job, _Job)])
            for job in window:
                outcome = job.outcome if isinstance(job, _Job) else job
                assert outcome is not None
                if isinstance(outcome, JevrefError) and not return_errors:
                    raise outcome
                yield outcome

    @property
    def module(self) -> "Network":
        """The torch network: `module(inputs(state, questions))["logits"]` is differentiable."""
        return self._torch_backend.network

    def inputs(
        self, state: Any, questions: Questions, *, images: Any = None, **family_options: Any
    ) -> "Tensors":
        """A request as the input of `module`, all in one pass."""
        _, plan = self.plan(self._body(state, questions, images, family_options))
        return self._torch_backend.tensors(network_inputs(plan.rows, self.backend.layout))

    def plan(self, body: Mapping[str, Any]) -> tuple[Request, Plan]:
        """Check a request and build its rows, without running the model."""
        request = parse_request(body, self.family.request_options, self.family.rules.default_type)
        self.family.rules.check(request)
        plan = self.family.prompt(request, self.info.settings, self.tokenizer)
        if plan.cuts and not self._truncate:
            raise RequestError(f"Truncation is off. {plan.cuts[0]} Shorten it, or allow cuts.")
        return request, plan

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

    def _windows(self, requests: Requests) -> Iterator[list[_Job | RequestError]]:
        """Plan requests, and hand them on whenever there are enough to fill a pass."""
        window: list[_Job | RequestError] = []
        tokens = 0
        for body in requests:
            started = perf_counter()
            try:
                request, plan = self.plan(body)
            except RequestError as error:
                window.append(error)
            else:
                timings = {"plan": perf_counter() - started, "model": 0.0, "answer": 0.0}
                window.append(_Job(request, [plan], timings))
                tokens += plan.tokens
            if tokens >= PASS_TOKENS or len(window) >= PASS_ROWS:
                yield window
                window, tokens = [], 0
        yield window

    def _run(self, jobs: Sequence[_Job]) -> None:
        while jobs:
            plans = [job.plans[-1] for job in jobs]
            started = perf_counter()
            lines = iter(run_rows(self.backend, [row for plan in plans for row in plan.rows]))
            per_token = (perf_counter() - started) / max(sum(plan.tokens for plan in plans), 1)
            for job, plan in zip(jobs, plans, strict=True):
                job.timings["model"] += per_token * plan.tokens
                job.outputs += [next(lines) for _ in plan.rows]
                self._finish_round(job)
            jobs = [job for job in jobs if job.outcome is None]

    def _finish_round(self, job: _Job) -> None:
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

    def _result(self, job: _Job, answers: dict[str, Answer]) -> Result:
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
