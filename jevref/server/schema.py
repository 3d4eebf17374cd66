"""The protocol as OpenAPI shows it. Requests are checked by `jevref.request`, not by these."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from jevref.questions import QuestionType

Content = str | dict[str, Any] | list[Any]


class Question(BaseModel):
    type: QuestionType
    instructions: Content | None = None
    criteria: dict[str, Content | None] | list[Content] | None = Field(
        None, description="A choice's options, a score's levels, or a noul's true and false."
    )


class Asset(BaseModel):
    type: Literal["image"]
    data_base64: str


class SystemOneRequest(BaseModel):
    state: Content = Field(examples=["I was charged twice."])
    model: str = Field("jev-latest", description="A name from /v1/models. Any jev-* is the first.")
    questions: dict[str, Question] = Field(
        examples=[{"refund": {"type": "noul", "instructions": "The customer wants a refund."}}]
    )
    images: list[str] = Field([], description="Data URLs, which go in front of the state.")
    assets: dict[str, Asset] = Field({}, description="By a placeholder that the state holds.")


class Answer(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: QuestionType
    choice: str | None = None
    score: float | None = None
    noul: float | None = None
    probabilities: dict[str, float]
    confidence: float
    legend: dict[str, Content] | None = None


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int


class SystemOneResponse(BaseModel):
    model: str
    answers: dict[str, Answer]
    usage: Usage
    truncated: bool = Field(description="Whether any of the text was cut.")
    cuts: list[str] = Field([], description="A sentence for each cut, if there are any.")


def request_body() -> dict[str, Any]:
    schema = SystemOneRequest.model_json_schema()
    definitions = schema.pop("$defs")

    def inlined(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(inlined, value))
        if isinstance(value, dict) and "$ref" in value:
            return definitions[value["$ref"].rpartition("/")[2]]
        return (
            {key: inlined(one) for key, one in value.items()} if isinstance(value, dict) else value
        )

    return {"required": True, "content": {"application/json": {"schema": inlined(schema)}}}


RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": SystemOneResponse},
    401: {"description": "The API key is wrong."},
    403: {"description": "The API key is missing."},
    404: {"description": "No such model is served."},
    413: {"description": "The body is too large."},
    422: {"description": "The request is malformed, or is more than the model takes."},
    504: {"description": "The deadline has passed."},
    529: {"description": "Too many requests are in flight. See Retry-After."},
}
