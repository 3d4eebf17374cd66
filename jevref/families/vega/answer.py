"""Thermal calibration, prediction sets, and the flags `abstain` and `unbound`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jevref.answers import TOP_PROBABILITY, Answer, Probabilities, Readout, softmax
from jevref.families.vega.settings import GATE_SHUT, TYPE_NAMES, Calibration, VegaSettings
from jevref.plan import Arrays
from jevref.questions import Question
from jevref.request import Request

_READOUT = Readout(TOP_PROBABILITY)


def answer(
    request: Request, outputs: Sequence[Arrays], settings: VegaSettings
) -> dict[str, Answer]:
    return {
        question.name: _answer(question, output, settings)
        for question, output in zip(request.questions, outputs, strict=True)
    }


def _answer(question: Question, output: Arrays, settings: VegaSettings) -> Answer:
    calibration, routing, margins = _route(output, settings)
    logits = output["logits"][: len(question.options)]
    kinetic, nearest, steps = (float(output[name]) for name in ("kinetic", "nearest", "steps"))
    features = [
        1,
        math.log1p(kinetic),
        math.log1p(nearest),
        steps / settings.steps,
        math.log(max(len(logits), 2)),
    ]
    temperature = (
        calibration.temperature(question.type, features) * settings.temperature[question.type]
    )
    probabilities = softmax(logits, temperature)
    quantile = calibration.conformal.get(TYPE_NAMES[question.type], {}).get(settings.alpha)
    limit = calibration.unbound_threshold
    least_confidence = calibration.abstain_threshold.get(settings.risk, 0)
    runner_up, top = map(float, sorted([0, *probabilities])[-2:])
    margins["abstain"] = abs(top - least_confidence)
    margins["unbound"] = abs(nearest / limit - 1) if limit else 1
    if quantile is not None:
        to_the_bar = float(abs(probabilities - (1 - quantile)).min())
        margins["prediction_set"] = min(to_the_bar, (top - runner_up) / 2)
    found = _READOUT.from_logits(
        question,
        logits,
        temperature,
        prediction_set=None
        if quantile is None
        else _prediction_set(question, probabilities, quantile),
        abstain=top < least_confidence,
        unbound=limit is not None and nearest > limit,
        settle_steps=round(steps),
        energy=-float(logits.max()),
        **routing,
    )
    return replace(found, margins=margins)


def _route(
    output: Arrays, settings: VegaSettings
) -> tuple[Calibration, dict[str, Any], dict[str, float]]:
    """The most open adapter that is past its own threshold supplies the calibration.

    Also gives the extras that say which that was, and their margins.
    """
    loaded = [
        (float(output["gates"][index]), adapter)
        for index, adapter in enumerate(settings.installed)
        if settings.gate_modes[index] != GATE_SHUT
    ]
    if not loaded:
        return settings.calibration, {}, {}
    fired = [(gate, adapter) for gate, adapter in loaded if gate >= adapter.gate_threshold]
    _, route = max(fired, key=lambda pair: pair[0], default=(0, None))
    extras = {"adapter": route and route.name, "gate": max(gate for gate, _ in loaded)}
    margins = [abs(gate - adapter.gate_threshold) for gate, adapter in loaded]
    if len(fired) > 1:
        second, first = sorted(gate for gate, _ in fired)[-2:]
        margins.append((first - second) / 2)
    return route.calibration if route else settings.calibration, extras, {"adapter": min(margins)}


def _prediction_set(question: Question, probabilities: Probabilities, quantile: float) -> list[str]:
    included = probabilities >= max(1 - quantile, 1e-12)
    included[probabilities.argmax()] = True
    return [key for key, inside in zip(question.options, included, strict=True) if inside]
