"""Laya: an encoder reads a row per question, and a small transformer scores its options."""

from jevref.families import Family
from jevref.families.laya.answer import answer
from jevref.families.laya.prompt import RULES, plan
from jevref.families.laya.settings import CONFIG_FILE, LayaSettings

FAMILY = Family(
    name="laya",
    detect=lambda checkpoint: checkpoint.has(CONFIG_FILE),
    settings=LayaSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
    training=f"{__name__}.training",
    probability_extras=("act_probability",),
)
