from collections.abc import Sequence
from itertools import islice

import numpy as np

from jevref.answers import TOP_PROBABILITY, Answer, answer_from_logits
from jevref.families.nli.prompt import row_count
from jevref.plan import Arrays
from jevref.request import Request
from jevref.settings import Settings


def answer(request: Request, outputs: Sequence[Arrays], settings: Settings) -> dict[str, Answer]:
    remaining = iter(outputs)
    answers = {}
    for question in request.questions:
        # [rows, 2]: contradiction, entailment
        rows = np.stack([output["logits"] for output in islice(remaining, row_count(question))])
        logits = rows[0] if question.type == "noul" else rows[:, 1]
        temperature = settings.temperature[question.type]
        answers[question.name] = answer_from_logits(question, logits, temperature, TOP_PROBABILITY)
    return answers
