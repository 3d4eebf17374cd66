"""One (state, hypothesis) pair for a noul, and one for each option of a choice or a score."""

from jevref.errors import RequestError
from jevref.families.nli.settings import TEMPLATE_FIELD, NliSettings, check_template
from jevref.plan import Plan, Row, Tokens
from jevref.questions import Question
from jevref.request import Request
from jevref.rules import NOT_NULL, Rules, check_length, cut_state, require_instructions
from jevref.tokenizer import Tokenizer
from jevref.values import as_text

RULES = Rules(choices=(1, 255), levels=(1, 255), state=NOT_NULL, listed_keys=True)
MAX_ROWS = 16_384

PairTemplate = list[tuple[int | None, int]]


def plan(request: Request, settings: NliSettings, tokenizer: Tokenizer) -> Plan:
    try:
        template = check_template(
            request.options.get("hypothesis_template", settings.hypothesis_template)
        )
    except ValueError as error:
        raise RequestError(f"hypothesis_template {error}.") from None
    if (count := sum(map(row_count, request.questions))) > MAX_ROWS:
        raise RequestError(
            f"The request has {count:,} hypotheses, and the limit is {MAX_ROWS:,}. Split it."
        )
    pair = tokenizer.template(texts=2)
    separators = len(pair) - 2
    state = tokenizer.encode(as_text(request.state))
    rows, cuts = [], []
    for question in request.questions:
        hypotheses = [tokenizer.encode(text) for text in _hypotheses(question, template)]
        fixed = separators + max(map(len, hypotheses))
        what = f"The longest hypothesis of {question.path}, with room for the state,"
        check_length(fixed + bool(state), settings.max_length, what, "Shorten it.")
        if len(state) > (room := settings.max_length - fixed):
            cuts.append(cut_state(len(state), room, question=question))
        for hypothesis in hypotheses:
            premise = state[: settings.max_length - separators - len(hypothesis)]
            rows.append(_row(pair, premise, hypothesis))
    return Plan(rows, cuts)


def row_count(question: Question) -> int:
    return 1 if question.type == "noul" else len(question.options)


def _hypotheses(question: Question, template: str) -> list[str]:
    if question.type == "noul" or "{instructions}" in template:
        require_instructions(question)
    instructions = as_text(question.instructions)
    if question.type == "noul":
        return [instructions]

    def hypothesis(option: str) -> str:
        # In one pass, so that braces in the user's text stay text.
        return TEMPLATE_FIELD.sub(
            lambda field: instructions if field[1] == "instructions" else option, template
        )

    return list(map(hypothesis, question.descriptions_or_keys()))


def _row(pair: PairTemplate, *texts: Tokens) -> Row:
    remaining = iter(texts)
    ids: list[int] = []
    types: list[int] = []
    for token_id, token_type in pair:
        piece = next(remaining) if token_id is None else (token_id,)
        ids += piece
        types += [token_type] * len(piece)
    return Row((tuple(ids),), values={"token_type_ids": types})
