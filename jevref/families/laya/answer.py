from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jevref.answers import ENTROPY, Answer, answer_from_logits, softmax
from jevref.families.laya.prompt import option_order
from jevref.families.laya.settings import LayaSettings
from jevref.plan import Arrays
from jevref.request import Request
from jevref.values import as_text


def answer(
    request: Request, outputs: Sequence[Arrays], settings: LayaSettings
) -> dict[str, Answer]:
    answers = {}
    for question, output in zip(request.questions, outputs, strict=True):
        logits = output["logits"][np.argsort(option_order(question))]  # back in request order
        temperature = settings.temperature_for(question)
        plain = answer_from_logits(question, logits, temperature, ENTROPY, as_text)
        extras = {
            "answer_confidence": max(plain.probabilities.values()),
            "act_probability": float(softmax(output["act_logits"])[0]),
            "act_logits": output["act_logits"].tolist(),
        }
        answers[question.name] = replace(plain, extras=extras)
    return answers
