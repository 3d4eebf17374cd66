from collections.abc import Mapping
from typing import Any, Self

from pydantic import PositiveInt

from jevref.questions import QUESTION_TYPES, Question
from jevref.settings import Settings, Temperature

CONFIG_FILE = "rl_agent_config.json"


class MarkerSettings(Settings):
    """What the row layout needs, which Julia has too."""

    adjustable = (*Settings.adjustable, "head_max_length")

    # Tokens for the instructions and the options together.
    head_max_length: PositiveInt
    cls_token: str
    sep_token: str
    mask_token: str


class LayaSettings(MarkerSettings):
    # Keyed like "choice:3-5". Where one applies, it wins over `temperature`.
    temperature_by_options: dict[str, Temperature]

    def temperature_for(self, question: Question) -> float:
        count = len(question.options)
        bucket = "2" if count <= 2 else "3-5" if count <= 5 else "6-10" if count <= 10 else "11+"
        fallback = self.temperature[question.type]
        return self.temperature_by_options.get(f"{question.type}:{bucket}", fallback)

    def adjusted(self, changes: Mapping[str, Any]) -> Self:
        """A caller's temperature also replaces the checkpoint's buckets for that type."""
        given = changes.get("temperature", {})
        replaced = given if isinstance(given, Mapping) else QUESTION_TYPES
        buckets = {
            key: temperature
            for key, temperature in self.temperature_by_options.items()
            if key.partition(":")[0] not in replaced
        }
        return super().adjusted(changes).model_copy(update={"temperature_by_options": buckets})
