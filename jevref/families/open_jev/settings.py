from typing import Any

from pydantic import PositiveInt

from jevref.settings import ConfigFile, Settings, Temperature

CONFIG_FILE = "open_jev_config.json"
# Positions are relative, so rows may be longer than in training; attention is quadratic in them.
POSITION_LIMIT = 8192


class OpenJevSettings(Settings):
    adjustable = (*Settings.adjustable, "max_state_tokens")

    max_state_tokens: PositiveInt


class OpenJevConfig(ConfigFile):
    pool: str = "span"
    temperature: Temperature = 1.0
    max_state_tokens: PositiveInt = 256
    max_len: PositiveInt = 512

    def settings(self) -> dict[str, Any]:
        self.require("pool", "span")
        return {
            "max_length": self.source("max_len"),
            "max_state_tokens": self.source("max_state_tokens"),
            "temperature": self.source("temperature"),
        }
