from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from jevref.questions import QUESTION_TYPES, QuestionType
from jevref.settings import ConfigFile, Settings, Sourced, Temperature
from jevref.tokenizer import Tokenizer

CONFIG_FILES = ("strands_decider_config.json", "hobson_config.json")  # the first that exists


class StrandsSettings(Settings):
    # How far training spread a score's target, which its confidence discounts.
    ordinal_smoothing: NonNegativeFloat
    # The special tokens around the state, such as Gemma's <bos>.
    ids_before_state: list[int]
    ids_after_state: list[int]


class StrandsConfig(ConfigFile):
    base_model: str
    base_revision: str | None = None
    head_type: str = "slot"
    pointer_dim: PositiveInt = 256
    max_length: PositiveInt = 3072
    temperature: Temperature = 1.0
    temperature_by_kind: dict[QuestionType, Temperature] | None = None
    ordinal_smoothing: float = 0.0
    use_lora: bool = True
    force_bos: bool = False
    attention_mode: str = "causal"
    full_weight_targets: Any = None

    def settings(self) -> dict[str, Any]:
        by_kind = dict.fromkeys(QUESTION_TYPES, self.temperature) | (self.temperature_by_kind or {})
        key = "temperature_by_kind" if self.temperature_by_kind else "temperature"
        return {
            "max_length": self.source("max_length"),
            "temperature": self.source(key, by_kind),
            "ordinal_smoothing": self.source("ordinal_smoothing"),
        }


def ids_around_state(tokenizer: Tokenizer, forced_bos: int | None) -> dict[str, Any]:
    around = [token_id for token_id, _ in tokenizer.template(texts=1)]
    before, after = around[: around.index(None)], around[around.index(None) + 1 :]
    if forced_bos is not None and before[:1] != [forced_bos]:
        before.insert(0, forced_bos)
    return {
        "ids_before_state": Sourced(before, "the tokenizer, and force_bos"),
        "ids_after_state": Sourced(after, "the tokenizer"),
    }
