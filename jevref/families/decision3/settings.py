from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import PositiveInt

from jevref.questions import QuestionType
from jevref.settings import Settings, Temperature

CONFIG_FILE = "decision_config.json"


class Decision3Settings(Settings):
    attention_mode: Literal["causal", "noncausal_full_attention", "prefix_bidir"]
    # What each option is called in the prompt.
    codes: list[str]
    # (most questions, temperature): the first that a request fits wins over `temperature`.
    temperature_by_questions: list[tuple[PositiveInt, Temperature]] = []

    def temperature_for(self, kind: QuestionType, questions: int) -> float:
        fitting = (value for most, value in self.temperature_by_questions if questions <= most)
        return next(fitting, self.temperature[kind])

    def adjusted(self, changes: Mapping[str, Any]) -> Self:
        """A caller's temperature holds however many questions there are."""
        dropped: dict[str, Any] = (
            {"temperature_by_questions": []} if "temperature" in changes else {}
        )
        return super().adjusted(changes).model_copy(update=dropped)
