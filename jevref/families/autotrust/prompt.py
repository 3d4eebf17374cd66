"""One bare prompt per pass. The type comes first, so only questions of one type share the state.

[kind] ...  [state] ...  [question] ...  [options] ...  [decision]:
"""

from collections.abc import Sequence
from dataclasses import replace

from jevref.errors import RequestError
from jevref.families.autotrust import strategies
from jevref.families.autotrust.answer import first_round
from jevref.families.autotrust.settings import FIRST_SLOT, AutoTrustSettings
from jevref.plan import Arrays, Plan, Row
from jevref.questions import Question
from jevref.request import Request
from jevref.rules import CONTENT, Rules, check_length
from jevref.tokenizer import Tokenizer
from jevref.values import Json, as_text

MAX_LABELS = 256
RULES = Rules(choices=(2, MAX_LABELS), levels=(6, 6), state=CONTENT, unknown_sides=True)


def plan(request: Request, settings: AutoTrustSettings, tokenizer: Tokenizer) -> Plan:
    replace(RULES, choices=(2, len(settings.labels))).check(request)  # a tokenizer may have fewer
    items = request.state if isinstance(request.state, list) else None
    state = as_text(request.state) if items is None else "".join(map(_item_text, items))

    def row(question: Question, shown: list[int]) -> Row:
        lines = list(question.options)  # a noul's sides and a score's levels are never described
        if question.type == "choice":
            texts = question.descriptions_or_keys()
            lines = [f"{settings.labels[slot]}) {texts[i]}" for slot, i in enumerate(shown)]
        options = "\n".join(lines)
        ids = tokenizer.encode(
            f"[kind] {question.type}\n[state] {state}\n"
            f"[question] {strategies.render(question.instructions)}\n"
            f"[options]\n{options}\n[decision]:"
        )
        what = f"The state with {question.path} and its answer"
        check_length(len(ids) + 1, settings.max_length, what, "Shorten the state or the question.")
        slots = range(FIRST_SLOT[question.type], FIRST_SLOT[question.type] + len(shown))
        return Row((ids,), reads={"last": [len(ids) - 1]}, values={"labels": slots})

    def finals(outputs: Sequence[Arrays]) -> Plan:
        return Plan(
            [
                row(one.question, strategies.finalists(one.passes, one.readings))
                for one in first_round(request, outputs, settings)
                if one.strategy == "tournament"
            ]
        )

    rows = [
        row(one, shown)
        for one in request.questions
        for shown in strategies.first_passes(one, request)
    ]
    any_final = any(
        strategies.strategy_for(one, request) == "tournament" for one in request.questions
    )
    return Plan(rows, follow_up=finals if any_final else None)


def _item_text(item: Json) -> str:
    match item:
        case {"image": _} | {"type": "image_url"}:
            raise RequestError("state has an image, but this model reads text only. Leave it out.")
        case {"type": "text", "text": str(text)}:
            return text
    return as_text(item)
