"""The one training loop. It suits any family that gives a row of logits for each question."""

import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from jevref.data.labels import Labelled
from jevref.decider import Decider
from jevref.errors import JevrefError, NonFiniteError, RequestError, reading
from jevref.files import path_aside
from jevref.packing import network_inputs, split_into_passes
from jevref.plan import Row
from jevref.progress import track
from jevref.questions import Question

logger = logging.getLogger("jevref")

SECONDS_BETWEEN_SAVES = 60
_PASS_TOKENS = 768  # a backward pass holds every activation
_WARM_UP = 0.06  # of the steps
_STEPS_BETWEEN_LINES = 20


@dataclass(frozen=True)
class Schedule:
    epochs: int = 3
    batch_size: int = 8  # rows
    learning_rate: float = 1e-4  # of the head
    lora_rank: int = 0
    lora_learning_rate: float = 1e-3
    validation: float = 0.1  # the share of the rows
    shuffle_options: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name, suits, wanted in [
            ("epochs", self.epochs >= 1, "1 or more"),
            ("batch_size", self.batch_size >= 1, "1 or more"),
            ("learning_rate", 0 < self.learning_rate <= 1, "a number above 0, up to 1"),
            ("lora_learning_rate", 0 < self.lora_learning_rate <= 1, "a number above 0, up to 1"),
            ("lora_rank", 0 <= self.lora_rank <= 1024, "0 to 1,024"),
            ("validation", 0 <= self.validation < 1, "a share from 0 up to, but not, 1"),
        ]:
            if not suits:
                raise JevrefError(f"{name} is {getattr(self, name)}. Give {wanted}.")


@dataclass(frozen=True)
class Epoch:
    number: int
    training_loss: float
    validation_loss: float | None
    validation_accuracy: float | None


@dataclass(frozen=True)
class _Example:
    row: Row
    options: int
    right: int  # among the row's logits


class Trainer:
    """Trains the parameters of `decider.module` that require gradients."""

    def __init__(
        self,
        decider: Decider,
        accelerator: Accelerator,
        schedule: Schedule,
        option_order: Callable[[Question], Sequence[int]],
    ) -> None:
        self._decider, self._accelerator, self._schedule = decider, accelerator, schedule
        self._option_order = option_order
        self._network = accelerator.prepare(decider.module)
        self._trained = {name: p for name, p in self._network.named_parameters() if p.requires_grad}
        self._rates = [schedule.learning_rate, schedule.lora_learning_rate]
        groups = [
            {"params": [p for name, p in self._trained.items() if ("lora_" in name) == lora]}
            for lora in (False, True)
        ]
        self._optimizer = accelerator.prepare(
            torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        )

    def fit(
        self, training: Sequence[Labelled], validation: Sequence[Labelled], saved: Path
    ) -> list[Epoch]:
        """Leaves the best epoch's weights in place. Goes on from the file `saved`, if it exists."""
        self._check([*training, *validation])
        schedule, steps = self._schedule, math.ceil(len(training) / self._schedule.batch_size)
        progress: dict[str, Any] = {"step": 0, "losses": [], "epochs": [], "best": None}
        if saved.exists():
            with reading(saved, "Delete its folder to start anew."):
                progress = torch.load(saved, weights_only=True, map_location="cpu")
            self._network.load_state_dict(progress.pop("weights"), strict=False)
            self._optimizer.load_state_dict(progress.pop("optimizer"))
            logger.info("Resuming at step %d of %d", progress["step"], schedule.epochs * steps)
        last_saved = monotonic()
        for epoch in range(len(progress["epochs"]), schedule.epochs):
            # Every draw is seeded by its place, so a resumed run is the same as a whole one.
            order = random.Random(f"{schedule.seed} {epoch}").sample(training, len(training))
            left, losses = range(progress["step"] - epoch * steps, steps), progress["losses"]
            for step in track(left, f"Epoch {epoch + 1} of {schedule.epochs}", len(left)):
                batch = order[step * schedule.batch_size : (step + 1) * schedule.batch_size]
                losses.append(self._step(batch, progress["step"], schedule.epochs * steps))
                progress["step"] += 1
                if len(losses) % _STEPS_BETWEEN_LINES == 0:
                    recent = sum(losses[-_STEPS_BETWEEN_LINES:]) / _STEPS_BETWEEN_LINES
                    logger.info("  step %d: loss %.3f", progress["step"], recent)
                if monotonic() - last_saved >= SECONDS_BETWEEN_SAVES:
                    self._save(progress, saved)
                    last_saved = monotonic()
            ended = Epoch(epoch + 1, sum(losses) / len(losses), *self._validate(validation))
            earlier = [one["validation_loss"] for one in progress["epochs"]]
            if ended.validation_loss is None or all(ended.validation_loss < one for one in earlier):
                progress["best"] = self._weights()
            if ended.validation_loss is not None:
                logger.info(
                    "  validation: loss %.3f, accuracy %.3f",
                    ended.validation_loss,
                    ended.validation_accuracy,
                )
            progress |= {"losses": [], "epochs": [*progress["epochs"], asdict(ended)]}
            self._save(progress, saved)
        self._network.load_state_dict(progress["best"], strict=False)
        return [Epoch(**one) for one in progress["epochs"]]

    def _check(self, rows: Sequence[Labelled]) -> None:
        cut = 0
        for row in rows:
            try:
                cut += bool(self._decider.plan(row.request)[1].cuts)
            except RequestError as error:
                raise JevrefError(f"The model refuses row {row.id!r}: {error}") from None
        if cut:
            logger.warning("warning: %d of %d rows are cut to fit the model.", cut, len(rows))

    def _step(self, batch: Sequence[Labelled], step: int, steps: int) -> float:
        rng = random.Random(f"{self._schedule.seed} step {step}")
        if self._schedule.shuffle_options:
            batch = [replace(row, request=self._shuffled(row.request, rng)) for row in batch]
        examples, total = self._examples(batch), 0.0
        for logits, right in self._passes(examples):
            loss = torch.nn.functional.cross_entropy(logits, right, reduction="sum") / len(examples)
            self._accelerator.backward(loss)
            total += loss.item()
        if not math.isfinite(total):
            raise NonFiniteError(
                f"The loss is {total} at step {step + 1}. Lower the learning rates."
            )
        # Up in a straight line, and then down in one.
        share = min(
            (step + 1) / max(_WARM_UP * steps, 1), (steps - step) / (steps * (1 - _WARM_UP)), 1
        )
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = share * rate
        self._accelerator.clip_grad_norm_(self._trained.values(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return total

    @torch.no_grad()
    def _validate(self, rows: Sequence[Labelled]) -> tuple[float | None, float | None]:
        if not (examples := self._examples(rows)):
            return None, None
        loss = hits = 0.0
        for logits, right in self._passes(examples):
            loss += torch.nn.functional.cross_entropy(logits, right, reduction="sum").item()
            hits += (logits.argmax(1) == right).sum().item()
        return loss / len(examples), hits / len(examples)

    def _shuffled(self, body: dict[str, Any], rng: random.Random) -> dict[str, Any]:
        """Each choice's options in a new order, so that the model cannot learn their places."""
        questions = {}
        for question in self._decider.parse(body).questions:
            questions[question.name] = fields = dict(question.fields)
            if question.type == "choice":
                fields["criteria"] = dict(
                    rng.sample([*question.options.items()], len(question.options))
                )
        return {**body, "questions": questions}

    def _examples(self, rows: Sequence[Labelled]) -> list[_Example]:
        examples = []
        for labelled in rows:
            request, plan = self._decider.plan(labelled.request)
            for question, row in zip(request.questions, plan.rows, strict=True):
                if question.name in labelled.labels:
                    right = list(question.options).index(labelled.labels[question.name])
                    slots = list(self._option_order(question))
                    examples.append(_Example(row, len(slots), slots.index(right)))
        return examples

    def _passes(self, examples: Sequence[_Example]) -> Iterator[tuple[Tensor, Tensor]]:
        """Logits [rows, options], in which padding has no chance, and the right ones [rows]."""
        layout, device = self._decider.backend.layout, self._accelerator.device
        for members in split_into_passes([one.row for one in examples], layout, _PASS_TOKENS):
            some = [examples[index] for index in members]
            arrays = network_inputs([one.row for one in some], layout)
            logits = self._network(
                {name: torch.from_numpy(a).to(device) for name, a in arrays.items()}
            )["logits"]
            options, right = torch.tensor(
                [(one.options, one.right) for one in some], device=device
            ).T
            padding = torch.arange(logits.shape[1], device=device) >= options[:, None]
            yield logits.masked_fill(padding, -math.inf), right

    def _weights(self) -> dict[str, Tensor]:
        return {name: one.detach().to("cpu", copy=True) for name, one in self._trained.items()}

    def _save(self, progress: dict[str, Any], path: Path) -> None:
        state = {"weights": self._weights(), "optimizer": self._optimizer.state_dict()}
        with path_aside(path) as draft:
            torch.save(progress | state, draft)
