from collections.abc import Sequence

import numpy as np

from jevref.answers import ENTROPY, Answer, Readout, rows_per_question, softmax
from jevref.families.decision3.prompt import orders
from jevref.families.decision3.settings import Decision3Settings
from jevref.plan import Arrays
from jevref.request import Request
from jevref.values import as_sorted_text

_READOUT = Readout(ENTROPY, as_sorted_text)


def answer(
    request: Request, outputs: Sequence[Arrays], settings: Decision3Settings
) -> dict[str, Answer]:
    answers = {}
    for question, rows in rows_per_question(
        request, outputs, lambda one: len(orders(one, request))
    ):
        temperature = settings.temperature_for(question.type, len(request.questions))
        if len(rows) == 1:
            answers[question.name] = _READOUT.from_logits(question, rows[0], temperature)
        else:
            readings = [softmax(row[: len(question.options)], temperature) for row in rows]
            answers[question.name] = _READOUT.from_probabilities(
                question, np.mean(readings, axis=0)
            )
    return answers
