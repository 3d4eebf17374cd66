"""One row per question. Attention runs both ways, so rows share nothing.

CLS header SEP (MASK option)... SEP state SEP
"""

from collections.abc import Sequence
from itertools import accumulate, chain

from jevref.errors import RequestError
from jevref.families.laya.settings import LayaSettings, MarkerSettings
from jevref.plan import Plan, Row, Tokens
from jevref.questions import MAX_QUESTIONS, QUESTION_TYPES, Question
from jevref.request import Request
from jevref.rules import NOT_NULL, Rules, check_length, cut_state
from jevref.tokenizer import Tokenizer
from jevref.values import Json, as_text, distinct_keys

_OPTION_TOKENS = 48
_HEADER_RESERVE = 16
_DEFAULT_SIDES = ("no, the statement does not hold", "yes, the statement holds")
RULES = Rules(
    questions=(0, MAX_QUESTIONS),
    state=NOT_NULL,
    level=NOT_NULL,
    blank_instructions=False,
    listed_keys=True,
    unknown_sides=True,  # checked below, in any letter case
)


def plan(request: Request, settings: LayaSettings, tokenizer: Tokenizer) -> Plan:
    shown = []
    for question in request.questions:
        texts = _option_texts(question)
        shown.append([texts[index] for index in option_order(question)])
    # A list is taken for a conversation, whose newest turns matter most.
    end = "last" if isinstance(request.state, list) else "first"
    return plan_rows(request, shown, end, settings, tokenizer)


def plan_rows(
    request: Request,
    option_texts: Sequence[Sequence[str]],
    end: str,
    settings: MarkerSettings,
    tokenizer: Tokenizer,
) -> Plan:
    """Lay out the rows within their budgets. A long state keeps its "first" or "last" tokens."""
    named = settings.cls_token, settings.sep_token, settings.mask_token
    cls, sep, mask = map(tokenizer.token_id, named)

    def encode(text: str) -> Tokens:
        return tokenizer.encode(text.replace(settings.mask_token, " "))

    state = encode(as_text(request.state))
    rows, cuts = [], []
    for question, texts in zip(request.questions, option_texts, strict=True):
        whole_header = encode(f"{question.type} question: {as_text(question.instructions)}")
        whole_options = [(mask, *encode(f" {text}")) for text in texts]
        header, options = _fit_question(whole_header, whole_options, settings.head_max_length)
        if header != whole_header:
            cuts.append(f"{question.path}.instructions was cut to {len(header)} tokens.")
        if options != whole_options:
            longest = max(map(len, options)) - 1
            cuts.append(f"The options of {question.path} were cut to {longest} tokens each.")

        opening = (cls, *header, sep, *chain.from_iterable(options), sep)
        # An empty state loses nothing if the row's last tokens go, as long as its markers stay.
        needed = len(opening) + 2 if state else len(opening) - len(options[-1])
        what = f"{question.path}, with room for the state,"
        check_length(needed, settings.max_length, what, "Give fewer options, or raise max_length.")
        if len(opening) - 1 > settings.max_length:
            cuts.append(f"The last option of {question.path} was cut to fit max_length.")
        room = max(settings.max_length - len(opening) - 1, 0)
        kept = state
        if len(state) > room:
            kept = state[-room:] if end == "last" else state[:room]
            cuts.append(cut_state(len(state), room, end, question))

        markers = list(accumulate(map(len, options[:-1]), initial=len(header) + 2))
        ids = (*opening, *kept, sep)[: settings.max_length]
        kind = QUESTION_TYPES.index(question.type)
        rows.append(Row((ids,), reads={"cls": [0], "markers": markers}, values={"type": [kind]}))
    return Plan(rows, cuts)


def option_order(question: Question) -> list[int]:
    """The option that each slot shows."""
    slots = list(range(len(question.options)))
    order = question.fields.get("option_order", slots)
    numbers = [x for x in order if type(x) is int] if isinstance(order, list) else []
    if numbers != order or sorted(numbers) != slots:
        raise RequestError(
            f"{question.path}.option_order must list each of 0 to {slots[-1]} exactly once."
        )
    return numbers


def _fit_question(
    header: Tokens, options: list[Tokens], budget: int
) -> tuple[Tokens, list[Tokens]]:
    """Cut the options, which start with their markers, and then the header."""
    options = [option[: 1 + _OPTION_TOKENS] for option in options]
    if budget - sum(map(len, options)) < _HEADER_RESERVE:
        each = max(4, (budget - _HEADER_RESERVE) // len(options))
        options = [option[:each] for option in options]
    return header[: max(8, budget - sum(map(len, options)))], options


def _option_texts(question: Question) -> list[str]:
    if question.type == "noul":
        sides = zip(_side_names(question), _sides(question), _DEFAULT_SIDES, strict=True)
        return [
            f"{name}: {default if text in (None, '') else as_text(text)}"
            for name, text, default in sides
        ]
    if "labels" in question.fields:
        raise RequestError(f"{question.path}.labels is for nouls only. Remove it.")
    if question.type == "score":
        return [f"level {index}: {as_text(level)}" for index, level in question.options.items()]
    return question.described(": ")


def _sides(question: Question) -> list[Json]:
    """False, then true, from criteria whose keys may be in any letter case."""
    keys = distinct_keys([key.lower() for key in question.sides], f"{question.path}.criteria")
    sides = dict(zip(keys, question.sides.values(), strict=True))
    if unknown := sorted(sides.keys() - question.options.keys()):
        raise RequestError(
            f"{question.path}.criteria has the key {unknown[0]!r}. Use 'true' and 'false'."
        )
    return [sides.get(side) for side in question.options]


def _side_names(question: Question) -> tuple[str, str]:
    match question.fields.get("labels"):
        case None:
            return "false", "true"
        case {"false": str(no), "true": str(yes), **others} if not others:
            if len({no.strip(), yes.strip(), ""}) == 3:
                return no.strip(), yes.strip()
    raise RequestError(
        f"{question.path}.labels must map 'false' and 'true' to two different, non-blank strings."
    )
