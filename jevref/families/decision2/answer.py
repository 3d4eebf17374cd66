from collections.abc import Sequence

import numpy as np

from jevref.answers import ENTROPY, Answer, Readout
from jevref.families.decision2.settings import Decision2Settings
from jevref.plan import Arrays
from jevref.request import Request
from jevref.values import as_sorted_text

_READOUT = Readout(ENTROPY, as_sorted_text)


def answer(
    request: Request, outputs: Sequence[Arrays], settings: Decision2Settings
) -> dict[str, Answer]:
    shifted = []
    for question, output in zip(request.questions, outputs, strict=True):
        count = len(question.options)
        offsets = settings.score_offsets.get(count, 0.0) if question.type == "score" else 0.0
        shifted.append({"logits": output["logits"][:count] + np.asarray(offsets)})
    return _READOUT(request, shifted, settings)
