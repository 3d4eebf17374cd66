from pydantic import NonNegativeFloat

from jevref.settings import Settings

CONFIG_FILES = ("strands_decider_config.json", "hobson_config.json")  # the first that exists


class StrandsSettings(Settings):
    # How far training spread a score's target, which its confidence discounts.
    ordinal_smoothing: NonNegativeFloat
    # The special tokens around the state, such as Gemma's <bos>.
    ids_before_state: list[int]
    ids_after_state: list[int]
