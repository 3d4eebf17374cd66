"""What a family's prompt and answer need to know of a checkpoint. An export stores it as JSON."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, validated
from jevref.questions import QUESTION_TYPES, QuestionType

Temperature = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Sourced:
    value: Any
    origin: str


class Defaulted(Sourced):
    """A value that its file might have given, and did not."""


class ConfigFile(BaseModel):
    """One of a checkpoint's own files. A subclass names the keys that matter, with defaults."""

    model_config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())

    _file: str
    _place: str

    @classmethod
    def read(cls, checkpoint: Checkpoint, file: str, content: object = None) -> Self:
        """Check a JSON file, or the `content` that was read from a file of another kind."""
        place = f"{checkpoint}/{file}"
        config = validated(cls, checkpoint.json(file) if content is None else content, place)
        config._file, config._place = file, place
        return config

    def source(self, key: str, value: Any = None) -> Sourced:
        """The value of `key`, or a `value` made from it, with its origin."""
        value = getattr(self, key) if value is None else value
        if key in self.model_fields_set:
            return Sourced(value, f"{self._file}: {key}")
        return Defaulted(value, f"the default, as {self._file} has no {key}")

    def require(self, key: str, *implemented: Any) -> None:
        """Refuse a variant that would change answers and is not implemented."""
        if (value := getattr(self, key)) not in implemented:
            raise CheckpointError(
                f"{self._place} has {key} = {value!r}, and jevref implements only "
                f"{' or '.join(map(repr, implemented))}. Use the maker's runtime."
            )


class Vision(BaseModel):
    """How a checkpoint takes images."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["qwen", "gemma"]
    processor: dict[str, Any]  # the settings of transformers' image processor
    most_images: PositiveInt
    longest_side: PositiveInt | None = None  # a larger image is shrunk before the processor
    upright_on_white: bool = False  # EXIF turns it, and what is transparent becomes white
    replaces_state: bool = False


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
    # None reads text only.
    vision: Vision | None = None
    # The file and key behind each setting that has one. The others are the family's own.
    origins: dict[str, str] = {}

    @field_validator("temperature", mode="before")
    @classmethod
    def _for_every_type(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {**dict.fromkeys(QUESTION_TYPES, 1.0), **value}
        return dict.fromkeys(QUESTION_TYPES, value)

    @classmethod
    def gather(cls, checkpoint: object, /, **fields: Any) -> Self:
        """Build a checkpoint's settings, and note where each `Sourced` one came from."""
        sourced = {name: one for name, one in fields.items() if isinstance(one, Sourced)}
        values = fields | {name: one.value for name, one in sourced.items()}
        origins = {name: one.origin for name, one in sourced.items()}
        return validated(cls, {**values, "origins": origins}, checkpoint)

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
        fields["origins"] = self.origins | dict.fromkeys(changes, "the caller")
        settings = validated(type(self), fields, "the options given")
        if "max_length" in changes and settings.max_length > self.position_limit:
            raise CheckpointError(
                f"max_length is {settings.max_length:,}, and this model has "
                f"{self.position_limit:,} positions. Lower it."
            )
        return settings


def retempered(changes: Mapping[str, Any]) -> Collection[str]:
    """The types of question whose temperature a caller's changes replace."""
    given = changes.get("temperature", {})
    return given.keys() if isinstance(given, Mapping) else QUESTION_TYPES
