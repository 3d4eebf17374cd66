"""A request: one state, its questions, and any options of the family's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from jevref.errors import RequestError
from jevref.images.sources import Source, take_images
from jevref.questions import Question, QuestionType, parse_questions
from jevref.values import Json, JsonCopier, kind_of, refuse_misspelt


@dataclass(frozen=True)
class Request:
    state: Json
    questions: list[Question]
    options: dict[str, Json]
    images: Sequence[Source] = ()


def parse_questions_of(body: object) -> list[Question]:
    """Check a request before any model is loaded, and so as leniently as any family reads it."""
    return parse_request(body, default_type="noul").questions


def parse_request(
    body: object,
    family_options: Collection[str] = (),
    default_type: QuestionType | None = None,
    images_in_place: bool = False,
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
    given, images = take_images(body, any_part=images_in_place)
    copier = JsonCopier()
    state = copier.copy(given, "state")
    if not images_in_place and any(image.place is not None for image in images):
        state = _as_one_text(state)
    return Request(
        state=state,
        images=images,
        questions=parse_questions(body["questions"], copier, default_type),
        options={name: copier.copy(body[name], name) for name in family_options if name in body},
    )


def text_of_part(item: Json) -> str | None:
    """The text of an item of a state, if it is a string or a text part."""
    match item:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    return None


def _as_one_text(items: Json) -> Json:
    """What a list's images leave behind, as a string if it is all text."""
    texts = list(map(text_of_part, items)) if isinstance(items, list) else [None]
    return items if None in texts else "".join(filter(None, texts))
