from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jevref.answers import TOP_PROBABILITY, Answer, Readout, rows_per_question
from jevref.plan import Arrays
from jevref.request import Request
from jevref.settings import Settings

_READOUT = Readout(TOP_PROBABILITY)


def answer(request: Request, outputs: Sequence[Arrays], settings: Settings) -> dict[str, Answer]:
    answers = {}
    for question, rows in rows_per_question(request, outputs, lambda one: len(one.options)):
        temperature = settings.temperature[question.type]
        found = _READOUT.from_logits(question, np.concatenate(rows), temperature)
        if found.score is not None:
            found = replace(found, extras={"normalized_score": found.score / (len(rows) - 1)})
        answers[question.name] = found
    return answers
