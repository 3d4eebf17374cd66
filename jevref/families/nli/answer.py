from collections.abc import Sequence

import numpy as np

from jevref.answers import TOP_PROBABILITY, Answer, Readout, rows_per_question
from jevref.families.nli.prompt import row_count
from jevref.plan import Arrays
from jevref.request import Request
from jevref.settings import Settings

_READOUT = Readout(TOP_PROBABILITY)


def answer(request: Request, outputs: Sequence[Arrays], settings: Settings) -> dict[str, Answer]:
    answers = {}
    for question, rows in rows_per_question(request, outputs, row_count):
        # A row has contradiction, then entailment.
        logits = rows[0] if question.type == "noul" else np.stack(rows)[:, 1]
        temperature = settings.temperature[question.type]
        answers[question.name] = _READOUT.from_logits(question, logits, temperature)
    return answers
