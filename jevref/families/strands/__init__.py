"""Strands Decider: a decoder with a LoRA, and a pointer head that reads each option's line."""

from jevref.families import Family
from jevref.families.strands.answer import answer
from jevref.families.strands.prompt import RULES, plan
from jevref.families.strands.settings import CONFIG_FILES, StrandsSettings

FAMILY = Family(
    name="strands",
    detect=lambda checkpoint: any(map(checkpoint.has, CONFIG_FILES)),
    settings=StrandsSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
    training=f"{__name__}.training",
)
