import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from jevref.answers import TYPESAFE, Answer, Probabilities, Readout
from jevref.families.strands.prompt import render
from jevref.families.strands.settings import StrandsSettings
from jevref.plan import Arrays
from jevref.request import Request


def answer(
    request: Request, outputs: Sequence[Arrays], settings: StrandsSettings
) -> dict[str, Answer]:
    of_score = partial(_ordinal_confidence, floor=math.sqrt(settings.ordinal_smoothing))
    return Readout({**TYPESAFE, "score": of_score}, render)(request, outputs, settings)


def _ordinal_confidence(probabilities: Probabilities, floor: float) -> float:
    """Where the level's standard deviation lies between the widest and what training allows."""
    levels = np.arange(len(probabilities))
    deviation = math.sqrt(probabilities @ (levels - probabilities @ levels) ** 2)
    widest = (len(levels) - 1) / 2
    if widest <= floor:
        return float(deviation <= floor)
    return min(max((widest - deviation) / (widest - floor), 0.0), 1.0)
