"""Typed questions: the forms in which callers give them, and the one form that families read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast, get_args

from jevref.errors import RequestError
from jevref.values import Json, JsonCopier, as_text, distinct_keys, kind_of, refuse_misspelt

QuestionType: TypeAlias = Literal["choice", "score", "noul"]
QUESTION_TYPES: tuple[QuestionType, ...] = get_args(QuestionType)
WIRE_FIELDS = ("type", "instructions", "criteria")
MAX_QUESTIONS = 4096
MAX_OPTIONS = 4096


@dataclass(frozen=True)
class Choice:
    """Pick one option. `criteria` maps each key to a description or None, or lists the keys."""

    instructions: Any
    criteria: Mapping[str, Any] | Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        field = "criteria" if isinstance(self.criteria, Mapping) else "options"
        return {"type": "choice", "instructions": self.instructions, field: self.criteria}


@dataclass(frozen=True)
class Score:
    """Rate the state on ordered levels, which `criteria` lists lowest first."""

    instructions: Any
    criteria: Sequence[Any]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "score", "instructions": self.instructions, "criteria": self.criteria}


@dataclass(frozen=True)
class Noul:
    """Say whether a statement holds. `criteria` may describe the sides "true" and "false"."""

    instructions: Any
    criteria: Mapping[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        sides = {} if self.criteria is None else {"criteria": self.criteria}
        return {"type": "noul", "instructions": self.instructions, **sides}


AnyQuestion: TypeAlias = Choice | Score | Noul | Mapping[str, Any]
Questions: TypeAlias = Mapping[str, AnyQuestion] | Sequence[AnyQuestion]


@dataclass(frozen=True)
class Question:
    """A well-formed question. Whether a family takes it is for that family's `Rules` to say."""

    name: str
    type: QuestionType
    instructions: Json
    # Key to description, in answer order: a choice's keys, "0".. or "false" and "true".
    options: dict[str, Json]
    # The wire form as it was sent, for makers that tell absent from null or add fields.
    fields: dict[str, Json]

    @property
    def path(self) -> str:
        return f"questions.{self.name}"

    @property
    def sides(self) -> dict[str, Json]:
        """A noul's criteria as they were sent."""
        criteria = self.fields.get("criteria")
        return criteria if isinstance(criteria, dict) else {}

    def described(self, separator: str, render: Callable[[Json], str] = as_text) -> list[str]:
        """Each option as its key, then any description that is neither null nor empty."""
        return [
            key if text in (None, "") else f"{key}{separator}{render(text)}"
            for key, text in self.options.items()
        ]

    def descriptions_or_keys(self) -> list[str]:
        """Each option as its description, or as its key where that is null or empty."""
        return [key if text in (None, "") else as_text(text) for key, text in self.options.items()]


def parse_questions(
    questions: object, copier: JsonCopier, default_type: QuestionType | None
) -> list[Question]:
    """Read an object of name to question, or a list, whose positions become the names."""
    listed = isinstance(questions, list | tuple)
    if isinstance(questions, list | tuple):
        questions = dict(enumerate(questions))
    if not isinstance(questions, Mapping):
        raise RequestError(
            f"questions is {kind_of(questions)}. Give an object of name to question, or a list."
        )
    if len(questions) > MAX_QUESTIONS:
        raise RequestError(
            f"questions has {len(questions):,} entries, and the limit is {MAX_QUESTIONS:,}. "
            "Split the request."
        )
    wire = {
        name: question.to_dict() if isinstance(question, Choice | Score | Noul) else question
        for name, question in questions.items()
    }
    copied = cast(dict[str, Json], copier.copy(wire, "questions"))
    for fields in copied.values():
        if default_type and isinstance(fields, dict) and "instructions" in fields:
            fields.setdefault("type", default_type)
    return [_parse_question(name, fields, listed) for name, fields in copied.items()]


def _parse_question(name: str, fields: Json, listed: bool) -> Question:
    path = f"questions.{name}"
    if not isinstance(fields, dict):
        raise RequestError(
            f"{path} is {kind_of(fields)}. "
            'Give an object such as {"type": "noul", "instructions": "..."}.'
        )
    refuse_misspelt(fields, (*WIRE_FIELDS, "options"), path)
    kind = fields.get("type")
    if kind not in QUESTION_TYPES:
        found = f"is {kind!r}" if "type" in fields else "is missing"
        raise RequestError(f"{path}.type {found}. Use 'choice', 'score' or 'noul'.")
    instructions = fields.get("instructions")
    if listed and isinstance(instructions, str):
        instructions = instructions.strip()  # as jev-web does
    if "options" in fields:
        fields |= _criteria_from_options(kind, fields.pop("options"), fields.get("criteria"), path)
    options = _options(kind, fields.get("criteria"), f"{path}.criteria")
    if len(options) > MAX_OPTIONS:
        raise RequestError(
            f"{path} has {len(options):,} options, and the limit is {MAX_OPTIONS:,}. Give fewer."
        )
    return Question(name, kind, instructions, options, fields)


def _criteria_from_options(
    kind: QuestionType, options: Json, criteria: Json, path: str
) -> dict[str, Json]:
    """The wire form's criteria for a question in jev-web's form."""
    if not isinstance(options, list):
        raise RequestError(f"{path}.options is {kind_of(options)}. Give a list.")
    if kind == "noul":
        if len(options) != 2:
            raise RequestError(
                f"{path}.options has {len(options)} entries. A noul takes two: false, then true."
            )
        if criteria is not None or options == ["no", "yes"]:
            return {}
        if [as_text(option).lower() for option in options] in (["yes", "no"], ["true", "false"]):
            raise RequestError(f"{path}.options has the true side first. Put it second.")
        return {"criteria": {"false": options[0], "true": options[1]}}
    if kind == "score":
        if criteria is not None:
            raise RequestError(f"{path} has both options and criteria. Give the levels once.")
        return {"criteria": options}
    described: dict[str, Json] = dict.fromkeys(distinct_keys(options, f"{path}.options"))
    if criteria is not None:
        if not isinstance(criteria, dict) or not criteria.keys() <= described.keys():
            raise RequestError(f"{path}.criteria must map entries of options to descriptions.")
        described |= criteria
    return {"criteria": described}


def _options(kind: QuestionType, criteria: Json, path: str) -> dict[str, Json]:
    match kind, criteria:
        case "noul", None:
            return {"false": None, "true": None}
        case "noul", dict(sides):
            return {side: sides.get(side) for side in ("false", "true")}
        case "choice", dict(described) if described:
            return described
        case "choice", list(keys) if keys:
            return dict.fromkeys(distinct_keys(keys, path))
        case "score", list(levels) if levels:
            return {str(index): level for index, level in enumerate(levels)}
    wanted = {
        "noul": "an object that describes 'true' or 'false', or nothing",
        "choice": "an object of option key to description or null",
        "score": "a list of levels, lowest first",
    }[kind]
    found = "missing" if criteria is None else "empty" if not criteria else kind_of(criteria)
    raise RequestError(f"{path} is {found}. A {kind} takes {wanted}.")
