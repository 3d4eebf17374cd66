from typing import Self

from pydantic import model_validator

from jevref.families.laya.settings import MarkerSettings

CONFIG_FILE = "julia_config.json"
HEAD_MAX_LENGTH = 256


class JuliaSettings(MarkerSettings):
    @model_validator(mode="after")
    def _leaves_room_for_a_state(self) -> Self:
        if self.head_max_length + 4 >= self.max_length:
            raise ValueError(
                f"max_length must be over {self.head_max_length + 4}, or head_max_length lower"
            )
        return self
