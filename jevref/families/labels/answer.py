from collections.abc import Sequence

from jevref.answers import ENTROPY, Answer, answer_from_logits
from jevref.plan import Arrays
from jevref.request import Request
from jevref.settings import Settings


def answer(request: Request, outputs: Sequence[Arrays], settings: Settings) -> dict[str, Answer]:
    return {
        question.name: answer_from_logits(
            question, output["logits"], settings.temperature[question.type], ENTROPY
        )
        for question, output in zip(request.questions, outputs, strict=True)
    }
