"""One thread for each model, which packs the requests that are waiting into shared passes."""

import queue
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from jevref.decider import WINDOW_TOKENS, Decider, Job
from jevref.errors import JevrefError, RequestError
from jevref.packing import PASS_ROWS, tokens_to_read
from jevref.result import Result
from jevref.rules import check_length
from jevref.server.limits import Limits


@dataclass
class Ticket:
    body: dict[str, Any] | None  # None once it is planned, or abandoned
    future: Future[Result] = field(default_factory=Future)
    job: Job | None = None
    arrived: float = field(default_factory=perf_counter)
    waited: float = 0.0  # seconds
    abandoned: bool = False

    def abandon(self) -> None:
        """Nobody waits for it any longer, so no further work is done for it."""
        self.abandoned, self.body = True, None
        if job := self.job:
            job.abandoned = True


class Batcher:
    """It never waits to fill a pass: those that arrive during one make up the next."""

    def __init__(self, decider: Decider, limits: Limits) -> None:
        self.decider, self._limits = decider, limits
        self._waiting: queue.SimpleQueue[Ticket | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="jevref", daemon=True)
        self._thread.start()

    def submit(self, body: dict[str, Any]) -> Ticket:
        ticket = Ticket(body)
        ticket.future.set_running_or_notify_cancel()  # so that only `abandon` can stop it
        self._waiting.put(ticket)
        return ticket

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        batch: list[Ticket] = []
        tokens = 0
        while ticket := self._waiting.get():
            if job := self._plan(ticket):
                batch.append(ticket)
                tokens += job.plans[0].tokens
            if self._waiting.empty() or tokens >= WINDOW_TOKENS or len(batch) >= PASS_ROWS:
                self._run(batch)
                batch, tokens = [], 0
        self._run(batch)

    def _plan(self, ticket: Ticket) -> Job | None:
        body, ticket.body, ticket.waited = ticket.body, None, perf_counter() - ticket.arrived
        if body is None:
            return None
        try:
            questions, most = body.get("questions"), self._limits.max_questions
            if isinstance(questions, dict | list) and len(questions) > most:
                raise RequestError(
                    f"questions has {len(questions):,} entries, and the limit is {most:,}. "
                    "Split the request."
                )
            job = self.decider.start(body)
            tokens = tokens_to_read(job.plans[0].rows, self.decider.backend.layout)
            check_length(
                tokens,
                self._limits.max_tokens,
                "The request",
                "Ask fewer questions, or shorten the state.",
            )
        except Exception as error:  # it goes to the one client that it belongs to
            ticket.future.set_exception(error)
            return None
        ticket.job = job
        job.abandoned |= ticket.abandoned
        return job

    def _run(self, batch: list[Ticket]) -> None:
        try:
            self.decider.run([ticket.job for ticket in batch if ticket.job])
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:  # the others must not fail with the one that caused it
                for ticket in batch:
                    self._run([ticket])
            return
        for ticket in batch:
            outcome = ticket.job and ticket.job.outcome
            if isinstance(outcome, JevrefError):
                ticket.future.set_exception(outcome)
            elif outcome:
                ticket.future.set_result(outcome)
