"""One row for the whole request, so every answer depends on every question.

[CLS] [STATE] state ([Q] instructions ([OPT] text)...)... [SEP]
"""

from jevref.families.open_jev.settings import OpenJevSettings
from jevref.plan import Plan, RowBuilder
from jevref.questions import Question
from jevref.request import Request
from jevref.rules import Rules, check_length, cut_state
from jevref.tokenizer import Tokenizer
from jevref.values import as_text

MARKERS = ("[CLS]", "[STATE]", "[Q]", "[OPT]", "[SEP]")
RULES = Rules(choices=(2, 255), levels=(2, 10), unknown_sides=True)


def plan(request: Request, settings: OpenJevSettings, tokenizer: Tokenizer) -> Plan:
    cls, state_id, question_id, option_id, sep = map(tokenizer.token_id, MARKERS)
    questions = [[tokenizer.encode(text) for text in _texts(one)] for one in request.questions]
    state = tokenizer.encode(as_text(request.state))
    fixed = 3 + sum(1 + len(text) for texts in questions for text in texts)
    what = "The row of all the questions, with room for the state,"
    check_length(fixed + bool(state), settings.max_length, what, "Ask fewer at a time.")
    room = min(settings.max_state_tokens, settings.max_length - fixed)

    row = RowBuilder()
    row.add((cls, state_id, *state[:room]))
    question_spans, option_spans, owners = [], [], []
    for index, (instructions, *options) in enumerate(questions):
        row.add([question_id])
        question_spans.append(row.add(instructions))
        for option in options:
            row.add([option_id])
            option_spans.append(row.add(option))
            owners.append(index)
    row.add([sep])
    spans = {"questions": question_spans, "options": option_spans}
    cuts = [cut_state(len(state), room)] if len(state) > room else []
    return Plan([row.build(spans=spans, values={"owners": owners})], cuts)


def _texts(question: Question) -> list[str]:
    """The instructions, then the options."""
    # The model sees nothing else of a noul, so any text is better than none.
    stand_in = question.options["true"] if question.type == "noul" else None
    instructions = as_text(question.instructions or stand_in or question.name.replace("_", " "))
    if question.type == "noul":
        return [instructions, "no", "yes"]
    if question.type == "score":
        return [instructions, *map(as_text, question.options.values())]
    return [instructions, *question.described(": ")]
