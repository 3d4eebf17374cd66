"""The state, then one branch per question, marked by five tokens that Qwen has to spare.

STATE state | QUESTION instructions (OPTION_START text OPTION_END)... DECIDE
"""

import re
from dataclasses import replace

from jevref.plan import Plan, Row, Tokens, Usage
from jevref.questions import Question
from jevref.request import Request
from jevref.rules import Rules, check_length
from jevref.settings import Settings
from jevref.tokenizer import Tokenizer
from jevref.values import Json

DELIMITERS = ("<|fim_prefix|>", "<|fim_middle|>", "<|box_start|>", "<|box_end|>", "<|fim_suffix|>")
MAX_STATE_TOKENS = 65_536
MAX_ROW_TOKENS = 73_728
RULES = Rules(choices=(1, 255), levels=(1, 255), unknown_sides=True)
_LOOKS_LIKE_DELIMITER = re.compile(r"<\|([A-Za-z0-9_]+)\|>")


def plan(request: Request, settings: Settings, tokenizer: Tokenizer) -> Plan:
    state_id, question_id, start_id, end_id, decide_id = map(tokenizer.token_id, DELIMITERS)

    def encode(text: str) -> Tokens:
        return tokenizer.encode(_LOOKS_LIKE_DELIMITER.sub(r"<¦\1¦>", text))

    state = (state_id, *encode(render(request.state)))
    check_length(len(state), MAX_STATE_TOKENS, "state", "Shorten it.")
    rows = []
    for question in request.questions:
        branch = [question_id, *encode(render(question.instructions))]
        option_ends = []
        for text in _option_texts(question):
            branch += [start_id, *encode(text), end_id]
            option_ends.append(len(state) + len(branch) - 1)
        branch.append(decide_id)
        length = len(state) + len(branch)
        what = f"The state with {question.path}"
        check_length(length, settings.max_length, what, "Shorten the state or the question.")
        reads = {"question": [length - 1], "options": option_ends}
        rows.append(Row((state, tuple(branch)), reads))
    return Plan(rows, usage=Usage(len(state) + sum(len(row) - len(state) for row in rows)))


def render(value: Json, depth: int = 0) -> str:
    """A value as indented lines, much like YAML."""
    indent = "  " * depth
    match value:
        case None:
            return ""
        case list():
            lines = [f"{indent}- {render(item, depth + 1).lstrip()}" for item in value]
        case dict():
            lines = []
            for key, item in value.items():
                gap = "\n" if isinstance(item, list | dict) else " "
                lines.append(f"{indent}{key}:{gap}{render(item, depth + 1)}")
        case _:
            return str(value)
    return "\n".join(lines)


def _option_texts(question: Question) -> list[str]:
    if question.type == "score":
        return [render(level) for level in question.options.values()]
    if question.type == "noul":
        sides = question.options
        question = replace(question, options={"no": sides["false"], "yes": sides["true"]})
    return question.described(": ", render)
