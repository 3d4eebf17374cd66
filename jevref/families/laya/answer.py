from collections.abc import Sequence

import numpy as np

from jevref.answers import ENTROPY, Answer, Readout, softmax
from jevref.families.laya.prompt import option_order
from jevref.families.laya.settings import LayaSettings
from jevref.plan import Arrays
from jevref.request import Request
from jevref.values import as_text

_READOUT = Readout(ENTROPY, as_text)


def answer(
    request: Request, outputs: Sequence[Arrays], settings: LayaSettings
) -> dict[str, Answer]:
    answers = {}
    for question, output in zip(request.questions, outputs, strict=True):
        logits = output["logits"][np.argsort(option_order(question))]  # back in request order
        temperature = settings.temperature_for(question)
        answers[question.name] = _READOUT.from_logits(
            question,
            logits,
            temperature,
            answer_confidence=float(softmax(logits, temperature).max()),
            act_probability=float(softmax(output["act_logits"])[0]),
            act_logits=output["act_logits"].tolist(),
        )
    return answers
