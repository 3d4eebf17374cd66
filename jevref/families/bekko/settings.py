from typing import Literal

from pydantic import PositiveInt

from jevref.questions import QuestionType
from jevref.settings import Settings

MODULE_FOLDER = "0_BekkoInference"


class BekkoSettings(Settings):
    max_prefix_length: PositiveInt
    max_candidate_length: PositiveInt
    prefix_layout: Literal["instruction_state", "state_instruction"]
    # The types that have a head, in the order of the heads.
    tasks: list[QuestionType]
    cls_token: str
    sep_token: str
