from typing import Literal

from pydantic import PositiveInt

from jevref.settings import Settings

HEAD_FILE = "adapter_vllm/decision_head.json"
CALIBRATION_FILE = "calibration.json"

# Where each type's slots start in the head. Choices run on past the trained ones.
FIRST_SLOT = {"noul": 0, "score": 2, "choice": 8}
TRAINED_CHOICES = 16


class AutoTrustSettings(Settings):
    # The letters that are single tokens, in the order in which options get them.
    labels: list[str]
    # The most options that one pass was trained to read.
    trained_choices: PositiveInt = TRAINED_CHOICES
    # For more than those, unless the request says otherwise.
    strategy: Literal["single", "tournament"] = "single"
    prefix_token: str | None = None
