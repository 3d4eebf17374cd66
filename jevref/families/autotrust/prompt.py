"""One bare prompt per pass. The type comes first, so only questions of one type share the state.

[kind] ...  [state] ...  [question] ...  [options] ...  [decision]:
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from jevref.families.autotrust import strategies
from jevref.families.autotrust.answer import first_round
from jevref.families.autotrust.settings import FIRST_SLOT, AutoTrustSettings
from jevref.images.placing import Images
from jevref.plan import Arrays, Plan, Row, RowBuilder
from jevref.questions import Question
from jevref.request import Request, text_of_part
from jevref.rules import CONTENT, Rules, check_length
from jevref.tokenizer import Control, Opening, Part, Tokenizer
from jevref.values import as_text

MAX_LABELS = 256
RULES = Rules(
    choices=(2, MAX_LABELS), levels=(6, 6), state=CONTENT, unknown_sides=True, images_in_place=True
)


def plan(request: Request, settings: AutoTrustSettings, tokenizer: Tokenizer) -> Plan:
    replace(RULES, choices=(2, len(settings.labels))).check(request)  # a tokenizer may have fewer
    images = Images(request, settings, tokenizer)
    state = _state_parts(request, images)
    before = [Control(settings.prefix_token)] if settings.prefix_token else []
    opening = cache(
        lambda kind: Opening(tokenizer, *before, f"[kind] {kind}\n[state] ", *state, "\n")
    )

    def row(question: Question, shown: list[int]) -> Row:
        lines = list(question.options)  # a noul's sides and a score's levels are never described
        if question.type == "choice":
            texts = question.descriptions_or_keys()
            lines = [f"{settings.labels[slot]}) {texts[i]}" for slot, i in enumerate(shown)]
        options = "\n".join(lines)
        row = RowBuilder(
            *opening(question.type).encode(
                f"[question] {strategies.render(question.instructions)}\n"
                f"[options]\n{options}\n[decision]:"
            )
        )
        what = f"The state with {question.path} and its answer"
        check_length(len(row) + 1, settings.max_length, what, "Shorten the state or the question.")
        slots = range(FIRST_SLOT[question.type], FIRST_SLOT[question.type] + len(shown))
        return row.build(
            reads={"last": [len(row) - 1]},
            values={"labels": slots},
            images=images.placed_in([*row.state, *row.ids]),
        )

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
        for shown in strategies.first_passes(one, request, settings)
    ]
    any_final = any(
        strategies.strategy_for(one, request, settings) == "tournament" for one in request.questions
    )
    return Plan(rows, follow_up=finals if any_final else None)


def _state_parts(request: Request, images: Images) -> list[Part]:
    """A list's items are joined with nothing between them, and its images stay in their places."""
    items = request.state if isinstance(request.state, list) else [as_text(request.state)]
    places: list[list[Part]] = [[] for _ in range(len(items) + 1)]
    for index, source in enumerate(images.sources):
        places[source.place or 0] += images.parts(index)
    for place, item in zip(places, items, strict=False):
        text = text_of_part(item)
        place.append(as_text(item) if text is None else text)
    return [part for place in places for part in place]
