import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt

from jevref.questions import QUESTION_TYPES, Question
from jevref.settings import ConfigFile, Settings, Temperature, retempered

CONFIG_FILE = "rl_agent_config.json"
MARKER_TOKENS = ("cls_token", "sep_token", "mask_token")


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
        buckets = {
            key: temperature
            for key, temperature in self.temperature_by_options.items()
            if key.partition(":")[0] not in retempered(changes)
        }
        return super().adjusted(changes).model_copy(update={"temperature_by_options": buckets})


class AgentConfig(ConfigFile):
    head_layers: NonNegativeInt = 2
    max_len: PositiveInt = 512
    head_max_len: PositiveInt = 192
    act_costs: dict[str, Any] = {"escalate": 0.5}
    temperature: tuple[Any, Any, Any] = (1, 1, 1)
    temperature_by_options: dict[str, Any] | None = None
    option_layout: str = "sequential"

    def settings(self) -> dict[str, Any]:
        self.require("option_layout", "sequential")
        by_type = dict(zip(QUESTION_TYPES, map(_clamped, self.temperature), strict=True))
        buckets = {key: _clamped(one) for key, one in (self.temperature_by_options or {}).items()}
        return {
            "max_length": self.source("max_len"),
            "head_max_length": self.source("head_max_len"),
            "temperature": self.source("temperature", by_type),
            "temperature_by_options": self.source("temperature_by_options", buckets),
        }


def _clamped(temperature: Any) -> float:
    """As the maker's runtime reads it: one published bucket holds 0.1, and is run at 0.5."""
    if not isinstance(temperature, int | float) or not math.isfinite(temperature):
        return 1.0
    return min(max(temperature, 0.5), 5.0)
