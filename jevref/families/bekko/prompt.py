"""One row per candidate. A question's candidates share its prefix, which does not see them.

CLS Instruction: ... State: ... SEP | Candidate: id: description SEP
"""

from functools import cache

from jevref.errors import RequestError
from jevref.families.bekko.settings import BekkoSettings
from jevref.plan import Plan, Row, Tokens, Usage
from jevref.questions import MAX_OPTIONS, Question
from jevref.request import Request
from jevref.rules import Rules, check_length, cut_state
from jevref.tokenizer import Tokenizer
from jevref.values import Json, as_sorted_text, compact_json

RULES = Rules(
    levels=(2, MAX_OPTIONS),
    blank_instructions=False,
    unknown_sides=True,  # checked below: "yes" and "no" will do too
    empty_keys=False,
)
_DEFAULT_SIDES = (
    "The statement in the instructions is false.",
    "The statement in the instructions is true.",
)


def plan(request: Request, settings: BekkoSettings, tokenizer: Tokenizer) -> Plan:
    cls, sep = map(tokenizer.token_id, (settings.cls_token, settings.sep_token))
    before_instructions, newline, before_state = map(
        tokenizer.encode, ("Instruction: ", "\n", "State: ")
    )
    frame = 2 + len(before_instructions) + len(newline) + len(before_state)
    encode = cache(tokenizer.encode)  # every choice and score has the same state
    rows, cuts, tokens = [], [], 0
    for question in request.questions:
        if question.type not in settings.tasks:
            raise RequestError(
                f"{question.path} is a {question.type}, and this model has no head for that. "
                f"Ask a {' or a '.join(settings.tasks)}."
            )
        described = _candidates(question)
        texts = [encode(f"Candidate: {key}: {text}") for key, text in described.items()]
        instructions = encode(as_sorted_text(question.instructions))
        state = encode(_state_text(request.state, question, list(described.values())))

        longest = min(max(map(len, texts)) + 1, settings.max_candidate_length)
        wanted = min(frame + len(instructions) + len(state), settings.max_prefix_length)
        candidate_room, prefix_room = _share(longest, wanted, settings.max_length)
        what = f"The shortest prefix of {question.path}"
        check_length(frame + 2, prefix_room, what, "Raise max_length.")
        for_instructions, for_state = _share(len(instructions), len(state), prefix_room - frame)
        if for_state < len(state):
            cuts.append(cut_state(len(state), for_state, question=question))
        if for_instructions < len(instructions):
            cuts.append(f"{question.path}.instructions was cut to {for_instructions:,} tokens.")
        if max(map(len, texts)) >= candidate_room:
            cuts.append(
                f"The options of {question.path} were cut to {candidate_room - 1:,} tokens."
            )

        parts = [
            before_instructions + instructions[:for_instructions],
            before_state + state[:for_state],
        ]
        first, second = parts if settings.prefix_layout == "instruction_state" else parts[::-1]
        prefix = (cls, *first, *newline, *second, sep)
        candidates = [(*text[: candidate_room - 1], sep) for text in texts]
        rows += [_row(prefix, one, settings.tasks.index(question.type)) for one in candidates]
        tokens += len(prefix) + sum(map(len, candidates))
    return Plan(rows, cuts, Usage(tokens))


def _row(prefix: Tokens, candidate: Tokens, task: int) -> Row:
    span = range(len(prefix), len(prefix) + len(candidate))
    return Row((prefix, candidate), spans={"candidate": [span]}, values={"task": [task]})


def _share(first: int, second: int, total: int) -> tuple[int, int]:
    """Split `total` evenly between two claims; what one leaves, the other may have."""
    first = min(first, total - min(second, total // 2))
    return first, min(second, total - first)


def _candidates(question: Question) -> dict[str, str]:
    """Id to rendered description, in answer order."""
    described = question.options
    if question.type == "noul":
        given = question.sides
        keys = ("false", "true") if given.keys() <= {"false", "true"} else ("no", "yes")
        if not given.keys() <= set(keys):
            raise RequestError(
                f"{question.path}.criteria must use 'true' and 'false', or 'yes' and 'no'."
            )
        described = {**dict(zip(keys, _DEFAULT_SIDES, strict=True)), **given}
    return {key: as_sorted_text(text) for key, text in described.items()}


def _state_text(state: Json, question: Question, descriptions: list[str]) -> str:
    """Always JSON, so a string is in quotes."""
    if question.type == "noul":
        no, yes = descriptions
        state = {"noul": {"yes": yes, "no": no}, "state": state}
    return compact_json(state)
