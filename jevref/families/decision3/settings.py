from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, NonNegativeInt, PositiveInt, model_validator

from jevref.questions import QUESTION_TYPES, QuestionType
from jevref.settings import ConfigFile, Settings, Sourced, Temperature, retempered

CONFIG_FILE = "decision_config.json"


class Decision3Settings(Settings):
    attention_mode: Literal["causal", "noncausal_full_attention", "prefix_bidir"]
    # What each option is called in the prompt.
    codes: list[str]
    # (most questions, temperature): the first that a request fits wins over `temperature`.
    temperature_by_questions: list[tuple[PositiveInt, Temperature]] = []
    # The types for which it does.
    stepped_types: list[QuestionType] = list(QUESTION_TYPES)

    def temperature_for(self, kind: QuestionType, questions: int) -> float:
        steps = self.temperature_by_questions if kind in self.stepped_types else []
        return next((value for most, value in steps if questions <= most), self.temperature[kind])

    def adjusted(self, changes: Mapping[str, Any]) -> Self:
        """A caller's temperature holds however many questions there are."""
        kept = [kind for kind in self.stepped_types if kind not in retempered(changes)]
        steps = self.temperature_by_questions if kept else []
        update = {"stepped_types": kept, "temperature_by_questions": steps}
        return (
            super()
            .adjusted(changes)
            .model_copy(update=update if self.temperature_by_questions else {})
        )


class _Steps(BaseModel):
    max_questions: list[PositiveInt]
    temperature: list[Temperature]

    @model_validator(mode="after")
    def _ends_with_the_rest(self) -> Self:
        if len(self.temperature) != len(self.max_questions) + 1:
            raise ValueError("temperature must have one entry more than max_questions")
        return self


class DecisionConfig(ConfigFile):
    format_version: int
    format_id: str
    prompt: str = "d3"
    codes: list[str]
    token_ids: list[int]
    temperature: Temperature = 1.0
    temperature_by_questions: _Steps | None = None
    attention_mode: str = "causal"
    pooling: str = "last"
    max_length: NonNegativeInt | None = None
    validated_length: NonNegativeInt | None = None
    readout_dtype: Literal["float32", "bfloat16"] = "float32"
    prompt_layout: str | None = None
    systemone: Any = None

    def settings(self, positions: Sourced | int) -> dict[str, Any]:
        self.require("format_version", 1)
        self.require("format_id", "d3-code-readout-v1")
        self.require("prompt", "d3")
        self.require("pooling", "last")
        self.require("attention_mode", "noncausal_full_attention", "prefix_bidir", "causal")
        self.require("prompt_layout", None)
        self.require("systemone", None, False, {})
        caps: list[Any] = [
            self.source(key) for key in ("max_length", "validated_length") if getattr(self, key)
        ]
        fields = {
            "max_length": min([*caps, positions], key=lambda cap: getattr(cap, "value", cap)),
            "position_limit": positions,
            "attention_mode": self.source("attention_mode"),
            "codes": self.source("codes"),
            "temperature": self.source("temperature"),
        }
        if steps := self.temperature_by_questions:
            pairs = list(zip(steps.max_questions, steps.temperature, strict=False))
            fields["temperature"] = self.source("temperature_by_questions", steps.temperature[-1])
            fields["temperature_by_questions"] = self.source("temperature_by_questions", pairs)
        return fields
