"""The state in tags, then a question with a numbered line per option. The tags are plain text."""

import json
from dataclasses import dataclass

import numpy as np

from jevref.errors import RequestError
from jevref.families.strands.settings import StrandsSettings
from jevref.images.placing import Images
from jevref.plan import Plan, Row, Usage
from jevref.questions import Question
from jevref.request import Request
from jevref.rules import CONTENT, CONTENT_OR_NULL, TEXT, Rules, check_length, cut_state
from jevref.tokenizer import Encoded, Tokenizer, spelling
from jevref.values import Json

RULES = Rules(
    choices=(2, 255),
    levels=(2, 10),
    state=CONTENT,
    instructions=CONTENT,
    description=CONTENT_OR_NULL,
    side=CONTENT_OR_NULL,
    level=TEXT,
    default_type="noul",
)
_GROUP = 32  # questions that are fitted to the window together
_HEADERS = {
    "noul": "Decide whether the statement is true of the state.",
    "choice": "Select exactly one option.",
    "score": "Rate the state against the ordered levels below (lowest first).",
}
_DEFAULT_SIDES: dict[str, Json] = {
    "false": "the statement does not hold for this state",
    "true": "the statement holds for this state",
}


@dataclass(frozen=True)
class _Piece:
    question: Question
    encoded: Encoded
    instructions_start: int  # in characters
    lines: list[range]  # the characters of each option's line


def plan(request: Request, settings: StrandsSettings, tokenizer: Tokenizer) -> Plan:
    images, text = Images(request, settings, tokenizer), render(request.state)
    before = ["<state>\n", *images.joined("\n"), "\n" * bool(images and text)]
    opening, encoded = (
        spelling(*before),
        tokenizer.encode_with_offsets(*before, f"{text}\n</state>\n"),
    )
    whole = (*settings.ids_before_state, *encoded.ids, *settings.ids_after_state)
    # The user's own text lies between these two tokens.
    first, end = (
        len(settings.ids_before_state) + encoded.tokens_before(character)
        for character in (len(opening), len(opening) + len(text))
    )
    rows, cuts, tokens = [], [], 0
    for start in range(0, len(request.questions), _GROUP):
        pieces = [_piece(one, tokenizer) for one in request.questions[start : start + _GROUP]]
        reserve = min(max(len(one.encoded.ids) for one in pieces), 3 * settings.max_length // 4)
        state = whole[: settings.max_length - reserve]
        what = f"The longest question, with {'the images and ' * bool(images)}room for the state,"
        check_length(reserve + min(first + 1, end), settings.max_length, what, "Raise max_length.")
        if len(state) < end and text:
            cuts.append(cut_state(end - first, len(state) - first))
        tokens += len(state)
        for piece in pieces:
            lost = max(len(piece.encoded.ids) - reserve, 0)  # from its start
            if lost > piece.encoded.tokens_before(piece.instructions_start):
                cuts.append(f"{piece.question.path} was cut to its last {reserve:,} tokens.")
            kept = piece.encoded.ids[lost:]
            options = [len(state) + index - lost for index in _option_tokens(piece, lost, reserve)]
            reads = {"question": [len(state) + len(kept) - 1], "options": options}
            rows.append(Row((state, kept), reads, images=images.placed_in(state)))
            tokens += len(kept)
    return Plan(rows, cuts, Usage(tokens, output_tokens=len(rows)))


def render(value: Json) -> str:
    if value is None:
        return ""
    return (
        value.strip() if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    )


def _piece(question: Question, tokenizer: Tokenizer) -> _Piece:
    options = {**_DEFAULT_SIDES, **question.sides} if question.type == "noul" else question.options
    text = f'<question type="{question.type}">\n{_HEADERS[question.type]}\n'
    instructions_start = len(text)
    text += f"{render(question.instructions)}\n<options>\n"
    lines = []
    for number, (name, value) in enumerate(options.items(), 1):
        description = " ".join(render(value).split())
        line = f"{number}. {name} — {description}" if description else f"{number}. {name}"
        lines.append(range(len(text), len(text) + len(line)))
        text += f"{line}\n"
    encoded = tokenizer.encode_with_offsets(f"{text}</options>\n</question>\n<answer>")
    return _Piece(question, encoded, instructions_start, lines)


def _option_tokens(piece: _Piece, lost: int, reserve: int) -> list[int]:
    """The last token that lies wholly inside each line. One that takes in the newline does not."""
    starts, ends = piece.encoded.starts, piece.encoded.ends
    tokens = []
    for line in piece.lines:
        inside = np.flatnonzero((starts >= line.start) & (ends <= line.stop) & (starts < ends))
        if not len(inside) or inside[-1] < lost:
            raise RequestError(
                f"{piece.question.path} has {len(starts):,} tokens, and cutting it to the limit of "
                f"{reserve:,} would lose an option. Give fewer or shorter options."
            )
        tokens.append(int(inside[-1]))
    return tokens
