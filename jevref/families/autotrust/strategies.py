"""How a choice with more options than the head has slots is read in several passes."""

import random
import zlib
from collections.abc import Sequence

import numpy as np

from jevref.answers import Probabilities
from jevref.errors import RequestError
from jevref.families.autotrust.settings import TRAINED_CHOICES, AutoTrustSettings
from jevref.questions import Question
from jevref.request import Request
from jevref.values import Json, as_text

_STRATEGIES = ("single", "tournament", "permute")
_PERMUTATIONS = 3  # beside the given order


def render(value: Json) -> str:
    return "" if value is None else as_text(value)


def strategy_for(question: Question, request: Request, settings: AutoTrustSettings) -> str:
    """The request's strategy, or "native" for a question that needs none."""
    strategy = request.options.get("strategy") or settings.strategy
    if strategy not in _STRATEGIES:
        raise RequestError(f"strategy is {strategy!r}. Use one of: {', '.join(_STRATEGIES)}.")
    return strategy if len(question.options) > settings.trained_choices else "native"


def first_passes(
    question: Question, request: Request, settings: AutoTrustSettings
) -> list[list[int]]:
    """The options that each pass of the first round shows, in order."""
    count, strategy = len(question.options), strategy_for(question, request, settings)
    if strategy == "tournament":
        groups = -(-count // TRAINED_CHOICES)
        return [group.tolist() for group in np.array_split(np.arange(count), groups)]
    orders = [list(range(count))]
    if strategy == "permute":
        draw = random.Random(zlib.crc32(render(question.instructions).encode()))
        orders += [draw.sample(range(count), count) for _ in range(_PERMUTATIONS)]
    return orders


def finalists(groups: Sequence[list[int]], readings: Sequence[Probabilities]) -> list[int]:
    """Each group's best, filled up with the best of the rest, in request order."""
    winners = {group[int(one.argmax())] for group, one in zip(groups, readings, strict=True)}
    ranked = np.argsort(-np.concatenate(readings), kind="stable").tolist()
    others = [option for option in ranked if option not in winners]
    return sorted([*winners, *others[: TRAINED_CHOICES - len(winners)]])


def tournament(
    groups: Sequence[list[int]], readings: Sequence[Probabilities], final: Probabilities
) -> Probabilities:
    """The final ranks the finalists. The others keep their odds within their group."""
    chosen = finalists(groups, readings)
    within = np.concatenate(readings)
    in_final = np.zeros_like(within)
    in_final[chosen] = final
    group_share = np.concatenate([np.full(len(group), in_final[group].sum()) for group in groups])
    weights = group_share * within
    weights[chosen] = final * weights[chosen].sum()
    return weights / weights.sum()


def average(orders: Sequence[list[int]], readings: Sequence[Probabilities]) -> Probabilities:
    in_request_order = [one[np.argsort(order)] for order, one in zip(orders, readings, strict=True)]
    return np.mean(in_request_order, axis=0)
