from typing import Self

from pydantic import FiniteFloat, model_validator

from jevref.settings import Settings

CONFIG_FILE = "decision_config.json"


class Decision2Settings(Settings):
    # By the number of levels: what is added to the logits of a score that has so many.
    score_offsets: dict[int, list[FiniteFloat]] = {}

    @model_validator(mode="after")
    def _one_offset_per_level(self) -> Self:
        if any(len(offsets) != levels for levels, offsets in self.score_offsets.items()):
            raise ValueError("score offsets must have one number for each level")
        return self
