"""What a family's prompt and answer need to know of a checkpoint. An export stores it as JSON."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from jevref.errors import CheckpointError, validated
from jevref.questions import QUESTION_TYPES, QuestionType

Temperature = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """The settings of every family. A family adds its own in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # The fields that a caller of `load` may set.
    adjustable: ClassVar[tuple[str, ...]] = ("max_length", "temperature")

    # Tokens in one row.
    max_length: PositiveInt
    # The most that `max_length` can be raised to.
    position_limit: PositiveInt
    # One number stands for the same at every type.
    temperature: dict[QuestionType, Temperature] = dict.fromkeys(QUESTION_TYPES, 1.0)

    @field_validator("temperature", mode="before")
    @classmethod
    def _for_every_type(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {**dict.fromkeys(QUESTION_TYPES, 1.0), **value}
        return dict.fromkeys(QUESTION_TYPES, value)

    @classmethod
    def checked(cls, origin: str, /, **fields: Any) -> Self:
        """Build settings from values that `origin` gave, and blame it for any fault."""
        return validated(cls, fields, origin)

    def adjusted(self, changes: Mapping[str, Any]) -> Self:
        """These settings with a caller's changes. Types without a new temperature keep theirs."""
        for name in changes:
            if name not in self.adjustable:
                raise CheckpointError(
                    f"{name} is not a setting of this model. It has: {', '.join(self.adjustable)}."
                )
        fields = {**dict(self), **changes}
        if isinstance(changes.get("temperature"), Mapping):
            fields["temperature"] = {**self.temperature, **changes["temperature"]}
        settings = self.checked("the options given", **fields)
        if "max_length" in changes and settings.max_length > self.position_limit:
            raise CheckpointError(
                f"max_length is {settings.max_length:,}, and this model has "
                f"{self.position_limit:,} positions. Lower it."
            )
        return settings
