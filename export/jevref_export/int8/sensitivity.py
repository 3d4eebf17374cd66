"""Measures how much of the drift each product causes.

To first order, a product's rounding error moves a probability by the dot product of that error
with the probability's gradient at the product's output. So one backward pass measures all
products at once, where trying them one by one would take hundreds of forward passes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jevref.backends import run_rows
from jevref.decider import Decider
from jevref.plan import Arrays, Plan, Row
from jevref.progress import track
from jevref.request import Request
from jevref_export.int8.observe import Watch, as_tensors, counted_tokens
from jevref_export.int8.rounding import Rounded

_TOKENS = 6144  # in all
_ROW_TOKENS = 1024  # a backward pass holds every activation of its row
_NUDGE = 1e-2


def drift_shares(
    decider: Decider,
    rounded: Mapping[str, Rounded],
    planned: Sequence[tuple[Request, Plan]],
    first_token: int | None,
) -> dict[str, float]:
    """Each product's share of the variance that rounding adds to the probabilities."""
    signs = np.random.default_rng(0)
    slopes: list[tuple[Row, Tensor]] = []
    for request, plan in track(planned, "Finding the least steady answers", len(planned)):
        outputs = run_rows(decider.backend, plan.rows)
        slopes += zip(plan.rows, _slopes(decider, request, outputs, signs), strict=True)
    # The rows whose logits matter most give the worst drift, and so get the budget.
    slopes.sort(key=lambda pair: (len(pair[0]) > _ROW_TOKENS, -float(pair[1].norm())))
    within = np.cumsum([len(row) for row, _ in slopes]).searchsorted(_TOKENS)
    chosen = slopes[: max(within, 1)]

    variance = dict.fromkeys(rounded, 0.0)
    for row, slope in track(chosen, "Measuring which layers cause the drift", len(chosen)):
        _add_variance(variance, decider, rounded, row, slope, first_token)
    total = sum(variance.values()) or 1.0
    return {name: value / total for name, value in variance.items()}


def _slopes(
    decider: Decider, request: Request, outputs: list[Arrays], signs: np.random.Generator
) -> list[Tensor]:
    """Per row, the gradient of a random signed sum of the probabilities by its logits.

    A family's answer is not written in torch, so this takes differences.
    """

    def probabilities() -> np.ndarray:
        answers = decider.family.answer(request, outputs, decider.info.settings)
        if isinstance(answers, Plan):  # it has further rounds
            return np.zeros(0)
        return np.array([p for one in answers.values() for p in one.probabilities.values()])

    before = probabilities()
    weights = signs.standard_normal(len(before))
    slopes = []
    for output in outputs:
        logits = output["logits"] = output["logits"].astype(np.float64)
        slope = torch.zeros(len(logits))
        for index in range(len(logits)):
            logits[index] += _NUDGE
            slope[index] = weights @ (probabilities() - before) / _NUDGE
            logits[index] -= _NUDGE
        slopes.append(slope)
    return slopes


def _add_variance(
    variance: dict[str, float],
    decider: Decider,
    rounded: Mapping[str, Rounded],
    row: Row,
    slope: Tensor,
    first_token: int | None,
) -> None:
    network, inputs = decider.module, as_tensors([row], decider)
    select = counted_tokens(inputs, first_token)
    seen: list[tuple[str, Tensor, Tensor]] = []

    def see(name: str, source: Tensor, output: Tensor) -> None:
        seen.append((name, source.detach(), output))

    with Watch(network, rounded, see):
        logits = network(inputs)["logits"][0]
    gradients: Any = torch.autograd.grad(
        logits @ slope[: len(logits)], [output for _, _, output in seen], materialize_grads=True
    )
    with torch.no_grad():
        for (name, source, _), gradient in zip(seen, gradients, strict=True):
            tokens = select(source)
            error = rounded[name](tokens) - tokens @ network.get_parameter(name).T
            # Tokens round independently, so their variances add.
            variance[name] += float((select(gradient) * error).sum(-1).square().sum())
