"""One row per question: the context, each option as JSON in tags, and a closing request."""

from jevref.errors import RequestError
from jevref.plan import Plan, RowBuilder
from jevref.questions import Question
from jevref.request import Request
from jevref.rules import CONTENT, CONTENT_OR_NULL, Rules, check_length
from jevref.settings import Settings
from jevref.tokenizer import Opening, Tokenizer
from jevref.values import Json, as_sorted_text

RULES = Rules(
    choices=(2, 255),
    levels=(2, 10),
    state=CONTENT,
    instructions=CONTENT,
    description=CONTENT_OR_NULL,
    side=CONTENT,
    level=CONTENT,
    empty_names=False,
    empty_keys=False,
)
_CLOSING = "\n\nSelect the single option best supported by the context and instructions.\nDecision:"


def plan(request: Request, settings: Settings, tokenizer: Tokenizer) -> Plan:
    # Not the state alone: its end can join the line breaks after it in one token.
    context = Opening(tokenizer, f"Context:\n{as_sorted_text(request.state)}\n\n")
    closing = tokenizer.encode(_CLOSING)
    rows = []
    for question in request.questions:
        if question.instructions == "":
            raise RequestError(f"{question.path}.instructions is empty. Say what to decide.")
        state, asked = context.encode(
            f"Task type: {question.type}\n"
            f"Question:\n{as_sorted_text(question.instructions)}\nOptions:"
        )
        row = RowBuilder(state, asked)
        ends = {}
        for key, description in _shown(question).items():
            option = as_sorted_text({"key": key, "description": description})
            ends[key] = row.add(tokenizer.encode(f"\n<option>\n{option}\n</option>"))[-1]
        last = row.add(closing)[-1]
        what = f"The state with {question.path}"
        check_length(last + 1, settings.max_length, what, "Shorten the state or the question.")
        rows.append(
            row.build({"question": [last], "options": [ends[key] for key in question.options]})
        )
    return Plan(rows)


def _shown(question: Question) -> dict[str, Json]:
    """The options in the order of the prompt. A noul with both sides keeps the caller's."""
    if question.type != "noul":
        return question.options
    if len(question.sides) == 2:
        return question.sides
    return {"false": "No", "true": "Yes", **question.sides}
