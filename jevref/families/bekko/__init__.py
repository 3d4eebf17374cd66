"""Bekko: an encoder reads a prefix once, and each candidate sees the prefix and itself."""

from jevref.families import Family
from jevref.families.bekko.answer import answer
from jevref.families.bekko.prompt import RULES, plan
from jevref.families.bekko.settings import MODULE_FOLDER, BekkoSettings

FAMILY = Family(
    name="bekko",
    detect=lambda checkpoint: checkpoint.has(f"{MODULE_FOLDER}/inference_config.json"),
    settings=BekkoSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
)
