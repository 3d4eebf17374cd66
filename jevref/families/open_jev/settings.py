from pydantic import PositiveInt

from jevref.settings import Settings

CONFIG_FILE = "open_jev_config.json"


class OpenJevSettings(Settings):
    adjustable = (*Settings.adjustable, "max_state_tokens")

    max_state_tokens: PositiveInt
