"""What a family's maker refuses, stated as data and checked in one place."""

from dataclasses import dataclass

from jevref.errors import RequestError
from jevref.questions import MAX_OPTIONS, MAX_QUESTIONS, WIRE_FIELDS, Question, QuestionType
from jevref.request import Request
from jevref.values import Json, kind_of

# Kinds of value, as `kind_of` names them.
TEXT = ("a string",)
CONTENT = (*TEXT, "an object", "a list")
CONTENT_OR_NULL = (*CONTENT, "null")
NOT_NULL = (*CONTENT, "a number", "a boolean")
ANYTHING = (*NOT_NULL, "null")

Kinds = tuple[str, ...]
Bounds = tuple[int, int]  # fewest and most


@dataclass(frozen=True)
class Rules:
    """The defaults take every well-formed request that has a question."""

    questions: Bounds = (1, MAX_QUESTIONS)
    choices: Bounds = (1, MAX_OPTIONS)
    levels: Bounds = (1, MAX_OPTIONS)
    state: Kinds = ANYTHING
    instructions: Kinds = ANYTHING
    description: Kinds = ANYTHING  # of a choice's option
    side: Kinds = ANYTHING  # of a noul
    level: Kinds = ANYTHING
    blank_instructions: bool = True
    listed_keys: bool = False  # a choice's criteria may be a list of keys
    unknown_sides: bool = False  # a noul's criteria may have keys besides true and false
    unknown_fields: bool = True
    empty_names: bool = True  # of questions
    empty_keys: bool = True
    default_type: QuestionType | None = None
    # Any image part in a state that is a list is an image, and stays where it is in the text.
    images_in_place: bool = False

    def check(self, request: Request) -> None:
        """Raise a RequestError for the first rule that `request` breaks."""
        _check_kind(request.state, self.state, "state")
        _check_count(len(request.questions), self.questions, "The request", "questions")
        for question in request.questions:
            self._check_question(question)
            if question.type == "noul":
                self._check_sides(question)
            else:
                self._check_options(question)

    def _check_question(self, question: Question) -> None:
        if not (question.name or self.empty_names):
            raise RequestError("questions has an empty name. Name every question.")
        unknown = [name for name in question.fields if name not in WIRE_FIELDS]
        if unknown and not self.unknown_fields:
            raise RequestError(f"{question.path} has the unknown field {unknown[0]!r}. Remove it.")
        path = f"{question.path}.instructions"
        if not self.blank_instructions:
            require_instructions(question)
        _check_kind(question.instructions, self.instructions, path)

    def _check_sides(self, question: Question) -> None:
        for side, description in question.sides.items():
            if side in question.options:
                _check_kind(description, self.side, f"{question.path}.criteria.{side}")
            elif not self.unknown_sides:
                raise RequestError(
                    f"{question.path}.criteria has the key {side!r}. Use 'true' and 'false'."
                )

    def _check_options(self, question: Question) -> None:
        path = f"{question.path}.criteria"
        if question.type == "score":
            bounds, kinds, noun = self.levels, self.level, "levels"
        else:
            bounds, kinds, noun = self.choices, self.description, "options"
            if isinstance(question.fields["criteria"], list) and not self.listed_keys:
                raise RequestError(
                    f"{path} is a list. Give an object of key to description or null, "
                    "or call the list 'options'."
                )
        if "" in question.options and not self.empty_keys:
            raise RequestError(f"{path} has an empty key. Name every option.")
        _check_count(len(question.options), bounds, question.path, noun)
        for key, description in question.options.items():
            _check_kind(description, kinds, f"{path}.{key}")


def require_instructions(question: Question) -> None:
    value = question.instructions
    if value in (None, [], {}) or (isinstance(value, str) and not value.strip()):
        raise RequestError(f"{question.path}.instructions is missing or blank. Say what to decide.")


def check_length(tokens: int, limit: int, what: str, remedy: str) -> None:
    """Refuse `what` if it is over a limit on tokens."""
    if tokens > limit:
        raise RequestError(f"{what} has {tokens:,} tokens, and the limit is {limit:,}. {remedy}")


def cut_state(tokens: int, kept: int, end: str = "first", question: Question | None = None) -> str:
    """What `Plan.cuts` says of a state."""
    whose = f" for {question.path}" if question else ""
    return f"state was cut from {tokens:,} tokens to its {end} {kept:,}{whose}."


def _check_kind(value: Json, kinds: Kinds, path: str) -> None:
    if kind_of(value) not in kinds:
        raise RequestError(f"{path} is {kind_of(value)}. This model takes {' or '.join(kinds)}.")


def _check_count(count: int, bounds: Bounds, path: str, noun: str) -> None:
    fewest, most = bounds
    if not fewest <= count <= most:
        takes = f"exactly {most}" if fewest == most else f"{fewest} to {most:,}"
        remedy = "Add more." if count < fewest else "Give fewer."
        counted = noun.removesuffix("s") if count == 1 else noun
        raise RequestError(
            f"{path} has {count:,} {counted}, and this model takes {takes}. {remedy}"
        )
