"""A request: one state, its questions, and any options of the family's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jevref.errors import RequestError
from jevref.questions import Question, QuestionType, parse_questions
from jevref.values import Json, JsonCopier, kind_of, refuse_misspelt

# The fields in which the protocol's dialects carry images.
_MEDIA_FIELDS = ("images", "assets", "media")


@dataclass(frozen=True)
class Request:
    state: Json
    questions: list[Question]
    options: dict[str, Json]


def parse_request(
    body: object, family_options: Collection[str] = (), default_type: QuestionType | None = None
) -> Request:
    """Check and copy a request. Other fields, such as `id` and `model`, are passed over."""
    if not isinstance(body, Mapping):
        raise RequestError(
            f"The request is {kind_of(body)}. Give an object with 'state' and 'questions'."
        )
    refuse_misspelt([*map(str, body)], ("state", "questions", *family_options), "The request")
    for field in ("state", "questions"):
        if field not in body:
            raise RequestError(f"{field} is missing. A request needs 'state' and 'questions'.")
    for field in _MEDIA_FIELDS:
        if body.get(field) not in (None, [], (), {}):
            raise RequestError(f"{field} is given, but this model reads text only. Leave it out.")
    copier = JsonCopier()
    return Request(
        state=copier.copy(body["state"], "state"),
        questions=parse_questions(body["questions"], copier, default_type),
        options={name: copier.copy(body[name], name) for name in family_options if name in body},
    )
