"""One row per question, from pieces that are tokenised apart. The engine pools whole pieces.

bos, the question (before a short state), heading, state, the question, options, end
"""

import json
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

from jevref.errors import RequestError
from jevref.families.vega.settings import TYPE_NAMES, VegaSettings
from jevref.images.placing import Images
from jevref.plan import Plan, Row, Tokens
from jevref.questions import QUESTION_TYPES, Question
from jevref.request import Request
from jevref.rules import Rules, check_length, cut_state
from jevref.tokenizer import Tokenizer
from jevref.values import as_text

RULES = Rules(listed_keys=True, unknown_sides=True)
_PREVIEW_TOKENS, _QUESTION_TOKENS, _SPARE_TOKENS = 128, 256, 16
_IMAGE_COUNTS_AS = 3  # tokens, in deciding whether the question comes first as well
_DEFAULT_SIDES = {"no": "the statement does not hold", "yes": "the statement holds"}


@dataclass(frozen=True)
class _Piece:
    ids: Tokens
    text_ends: int  # the tokens up to the end of the user's text

    @classmethod
    def of(cls, tokenizer: Tokenizer, text: str, after: str = "") -> "_Piece":
        encoded = tokenizer.encode_with_offsets(text + after)
        return cls(encoded.ids, encoded.tokens_before(len(text)))

    def __len__(self) -> int:
        return len(self.ids)

    def first(self, count: int) -> "_Piece":
        return _Piece(self.ids[:count], self.text_ends)

    @property
    def is_cut(self) -> bool:
        return len(self.ids) < self.text_ends


def plan(request: Request, settings: VegaSettings, tokenizer: Tokenizer) -> Plan:
    if (views := request.options.get("views", 1)) != 1:
        raise RequestError(f"views is {views!r}, and jevref implements only 1. Leave it out.")
    bos, heading = tuple(settings.bos_ids), tokenizer.encode("Observation:\n")
    state, end = tokenizer.encode(as_text(request.state)), tokenizer.encode("\nOutcome:")
    if images := Images(request, settings, tokenizer):
        if request.state not in (None, "", [], {}):
            raise RequestError(
                "state has text beside an image, and this model reads one or the other. "
                "Leave it empty."
            )
        state = tokenizer.encode(*images.joined())
    frame = len(bos) + len(heading) + len(end)
    rows, cuts = [], []
    for question in request.questions:
        preview, asking, options = _pieces(
            question, _IMAGE_COUNTS_AS if images else len(state), frame, settings, tokenizer
        )
        fixed = frame + len(preview) + len(asking) + sum(map(len, options))
        what = f"{question.path}, with room for the state,"
        check_length(
            fixed + (len(state) if images else 1),
            settings.max_length,
            what,
            "Give fewer or shorter options.",
        )
        kept = state[: settings.max_length - fixed]
        if len(kept) < len(state):
            cuts.append(cut_state(len(state), len(kept), question=question))
        for piece in (preview, asking):
            if piece.is_cut:
                cuts.append(f"{question.path}.instructions was cut to {len(piece)} tokens.")
        if any(option.is_cut for option in options):
            cuts.append(
                f"The options of {question.path} were cut to {max(map(len, options))} tokens each."
            )

        pieces = (
            bos,
            preview.ids + heading,
            kept,
            asking.ids,
            *(one.ids for one in options),
            end,
        )
        rows.append(_row(pieces, bool(preview), images, question, settings))
    return Plan(rows, cuts)


def _row(
    pieces: tuple[Tokens, ...],
    previewed: bool,
    images: Images,
    question: Question,
    settings: VegaSettings,
) -> Row:
    ids, ends = tuple(chain(*pieces)), list(accumulate(map(len, pieces), initial=0))
    _, opening, state, asking, *options, end = (range(*pair) for pair in pairwise(ends))
    state = state or opening  # something must stand for an empty state
    chunks, slots = ([], []) if images else _chunks(state, settings)
    return Row(
        # A state that follows its question is of no use to another.
        (ids,) if previewed else (ids[: state.stop], ids[state.stop :]),
        spans={"features": [state, asking, end[-1:]], "options": options, "chunks": chunks},
        values={
            "type": [QUESTION_TYPES.index(question.type)],
            "chunk_slots": slots,
            "gate_modes": settings.gate_modes,
        },
        images=images.placed_in(ids),
    )


def _chunks(state: range, settings: VegaSettings) -> tuple[list[range], list[int]]:
    """Even parts of a long state for the memory reader, and the position that each has there."""
    size, most = len(state), settings.memory_chunks
    if not most or size < max(2, settings.memory_min_tokens):
        return [], []
    count = max(2, min(most, size // settings.memory_chunk_tokens))
    bounds = [-(-index * size // count) for index in range(count + 1)]
    slots = [(2 * index + 1) * most // (2 * count) for index in range(count)]
    return [state[start:stop] for start, stop in pairwise(bounds)], slots


def _pieces(
    question: Question, state_tokens: int, frame: int, settings: VegaSettings, tokenizer: Tokenizer
) -> tuple[_Piece, _Piece, list[_Piece]]:
    """The question before the state, the question after it, and the options, within budget."""
    if "instructions" not in question.fields:
        raise RequestError(f"{question.path}.instructions is missing. Say what to decide.")
    given = question.instructions
    text = given if isinstance(given, str) else json.dumps(given)  # here alone, with ASCII escapes
    asked = f"({TYPE_NAMES[question.type]}): {text}"
    preview = _Piece((), 0)
    if state_tokens < settings.question_first_below:
        preview = _Piece.of(tokenizer, f"Question to keep in mind while reading {asked}", "\n\n")
    asking = _Piece.of(tokenizer, f"\n\nMeasurement {asked}", "\nPossible outcomes:")
    preview, asking = preview.first(_PREVIEW_TOKENS), asking.first(_QUESTION_TOKENS)
    options = [
        _Piece.of(tokenizer, f"\n* {option}").first(settings.option_tokens)
        for option in _option_texts(question)
    ]
    room = settings.max_length - _SPARE_TOKENS - frame
    if len(asking) + sum(map(len, options)) > room:
        each = max(3, (room - min(len(asking), 64)) // len(options))
        options = [option.first(each) for option in options]
        asking = asking.first(max(8, room - sum(map(len, options))))
    return preview, asking, options


def _option_texts(question: Question) -> list[str]:
    if question.type == "choice":
        return question.described(" - ")
    if question.type == "score":
        return [f"level {index} - {as_text(level)}" for index, level in question.options.items()]
    sides = zip(_DEFAULT_SIDES.items(), question.options.values(), strict=True)
    return [
        f"{name} - {default if text in (None, '') else as_text(text)}"
        for (name, default), text in sides
    ]
