from pydantic import PositiveInt

from jevref.settings import Settings

CONFIG_FILE = "joint_head_config.json"
WINDOW = 16_384


class ClefSettings(Settings):
    adjustable = (*Settings.adjustable, "max_state_tokens")

    # None gives the state whatever the schema leaves of `max_length`.
    max_state_tokens: PositiveInt | None = None
