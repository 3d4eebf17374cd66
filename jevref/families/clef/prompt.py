"""One row for the whole request: the state, then a schema with a field per question."""

from jevref.families.clef.settings import ClefSettings
from jevref.images.placing import Images
from jevref.plan import Plan, RowBuilder
from jevref.questions import Question
from jevref.request import Request
from jevref.rules import Rules, check_length, cut_state
from jevref.tokenizer import Tokenizer
from jevref.values import Json, as_sorted_text

RULES = Rules(unknown_sides=True)
_TYPES = ("noul", "choice", "score")  # in the order of the head's embedding
_OPENING = (
    "<|im_start|>system\nRead the complete state and schema. Decide every field jointly. "
    "Each answer must be exactly one of that field's allowed options.<|im_end|>\n"
    "<|im_start|>user\nSTATE:\n"
)
_CLOSING = "\n<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\nJOINT SCHEMA DECISIONS:"
_DEFAULT_SIDES = {
    "true": "The proposition is true or the answer is yes.",
    "false": "The proposition is false or the answer is no.",
}


def plan(request: Request, settings: ClefSettings, tokenizer: Tokenizer) -> Plan:
    schema = RowBuilder()

    def add(text: str) -> range:
        return schema.add(tokenizer.encode(text))

    add("\n\nSCHEMA FIELDS:\n")
    questions, options, owners = [], [], []
    for index, question in enumerate(request.questions):
        add(f"\nFIELD {index + 1}\nID: {question.name}\nTYPE: {question.type}\nINSTRUCTION: ")
        blank = question.instructions in (None, "")
        questions.append(add(question.name if blank else as_sorted_text(question.instructions)))
        add("\nALLOWED OPTIONS:\n")
        shown = {}
        for number, (key, description) in enumerate(_shown(question).items(), 1):
            add(f"OPTION {number}: ")
            described = {} if description is None else {"description": description}
            shown[key] = add(as_sorted_text({"option_id": key, **described}))
            add("\n")
        add("END FIELD\n")
        # The head is indifferent to the order of options, so it can have them in answer order.
        options += [shown[key] for key in question.options]
        owners += [index] * len(shown)
    schema.add(tokenizer.encode(*tokenizer.trusted(_CLOSING)))

    opening = tokenizer.encode(*tokenizer.trusted(_OPENING))
    if images := Images(request, settings, tokenizer):
        opening += tokenizer.encode(*images.joined(), "\n")
    state = tokenizer.encode(as_sorted_text(request.state))
    fixed = len(opening) + len(schema.ids)
    beside = "the images and " * bool(images)
    what = f"The schema of all the questions, with {beside}room for the state,"
    check_length(fixed + bool(state), settings.max_length, what, "Ask fewer at a time.")
    room = min(settings.max_length - fixed, settings.max_state_tokens or len(state))

    row = RowBuilder(opening + state[:room], schema.ids)
    shift, length = len(row.state), len(row)
    spans = {
        name: [range(span.start + shift, span.stop + shift) for span in unshifted]
        for name, unshifted in [("questions", questions), ("options", options)]
    }
    types = [_TYPES.index(question.type) for question in request.questions]
    reads = {"tokens": range(length), "last": [length - 1]}
    cuts = [cut_state(len(state), room)] if len(state) > room else []
    return Plan(
        [row.build(reads, spans, {"owners": owners, "types": types}, images.placed_in(opening))],
        cuts,
    )


def _shown(question: Question) -> dict[str, Json]:
    """The options in the order of the prompt."""
    if question.type == "noul":
        return {side: question.sides.get(side, text) for side, text in _DEFAULT_SIDES.items()}
    if question.type == "choice":
        return {key: question.options[key] for key in sorted(question.options)}
    return question.options
