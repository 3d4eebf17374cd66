import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)

from jevref.errors import CheckpointError
from jevref.questions import QUESTION_TYPES, QuestionType
from jevref.settings import ConfigFile, Settings

CONFIG_FILE = "vega_config.json"
TYPE_NAMES: dict[QuestionType, str] = {"choice": "choice", "score": "score", "noul": "boolean"}
# What the network does with an adapter's gate.
GATE_SHUT, GATE_LEARNED, GATE_OPEN = range(3)

# The tables are keyed by the text of a number.
Level = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, float) else value)
]
Row = Annotated[list[FiniteFloat], Field(min_length=5, max_length=5)]


class Calibration(BaseModel):
    """One calibration block: the engine's, or an adapter's."""

    # Per type: the weights of the log temperature on the particle's features.
    theta: Annotated[list[Row], Field(min_length=3, max_length=3)] | None = None
    conformal: dict[str, dict[str, float]] = {}
    abstain_threshold: dict[str, float] = {}
    default_risk: Level = "0.1"
    unbound_threshold: float | None = None

    @field_validator("conformal")
    @classmethod
    def _with_todays_names(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Older tables have another name for one of the types."""
        absent = [name for name in TYPE_NAMES.values() if name not in table]
        unknown = [name for name in table if name not in TYPE_NAMES.values()]
        renamed = {absent[0]: table[unknown[0]]} if len(absent) == len(unknown) == 1 else {}
        return {name: entry for name, entry in table.items() if name not in unknown} | renamed

    def temperature(self, kind: QuestionType, features: list[float]) -> float:
        weights = self.theta[QUESTION_TYPES.index(kind)] if self.theta else []
        log = sum(weight * feature for weight, feature in zip(weights, features, strict=False))
        return math.exp(min(max(log, math.log(0.2)), math.log(20)))


class Adapter(BaseModel):
    name: str
    rank: PositiveInt
    alpha: FiniteFloat
    gate_trained: bool = False
    gate_threshold: float = 0.5
    calibration: Calibration = Calibration()


class VegaSettings(Settings):
    """Here `temperature` multiplies the thermal one."""

    adjustable = (*Settings.adjustable, "alpha", "risk", "adapters")

    option_tokens: PositiveInt
    # A state with fewer tokens has the question before it as well as after.
    question_first_below: NonNegativeInt
    memory_chunks: NonNegativeInt
    memory_min_tokens: NonNegativeInt
    memory_chunk_tokens: PositiveInt
    steps: PositiveInt
    bos_ids: list[int]
    calibration: Calibration
    installed: list[Adapter]
    # The rate at which a prediction set may miss, and at which an answer may be wrong.
    alpha: Level = "0.1"
    risk: Level
    adapters: Literal["auto", "on", "off"] = "auto"

    @property
    def gate_modes(self) -> list[int]:
        """What is done with the gate of each installed adapter."""
        if self.adapters == "auto":
            return [GATE_LEARNED if one.gate_trained else GATE_SHUT for one in self.installed]
        return [GATE_OPEN if self.adapters == "on" else GATE_SHUT] * len(self.installed)

    def adjusted(self, changes: Mapping[str, Any]) -> Self:
        """A risk that is not in the table would never abstain, so a caller's is refused."""
        settings, table = super().adjusted(changes), self.calibration.abstain_threshold
        if "risk" in changes and settings.risk not in table:
            raise CheckpointError(
                f"risk is {settings.risk}, and this model is calibrated for: "
                f"{', '.join(table) or 'none'}. Choose one of those."
            )
        return settings


class VegaConfig(ConfigFile):
    backbone: str | None = None
    backbone_name: str | None = None
    max_len: PositiveInt
    opt_max_tokens: PositiveInt
    query_first_max_state: NonNegativeInt = 0
    memory_chunks: NonNegativeInt = 0
    memory_min_tokens: NonNegativeInt = 2048
    memory_chunk_tokens: PositiveInt = 128
    n_steps: PositiveInt
    calibration: Calibration | None = None
    port: str | None = None
    raw_stats: str = "stats.npz"

    def settings(self) -> dict[str, Any]:
        calibration = self.calibration or Calibration()
        return {
            "max_length": self.source("max_len"),
            "option_tokens": self.source("opt_max_tokens"),
            "question_first_below": self.source("query_first_max_state"),
            "memory_chunks": self.source("memory_chunks"),
            "memory_min_tokens": self.source("memory_min_tokens"),
            "memory_chunk_tokens": self.source("memory_chunk_tokens"),
            "steps": self.source("n_steps"),
            "calibration": self.source("calibration", calibration),
            "risk": self.source("calibration", calibration.default_risk),
        }
