"""Kev: a Qwen torso with a LoRA, and a pointer head that reads delimiter tokens."""

from jevref.families import Family
from jevref.families.kev.answer import answer
from jevref.families.kev.prompt import RULES, plan
from jevref.settings import Settings

FAMILY = Family(
    name="kev",
    detect=lambda checkpoint: (
        checkpoint.has("head.pt")
        and (checkpoint.has("adapter_config.json") or checkpoint.has("config.json"))
    ),
    settings=Settings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
    training=f"{__name__}.training",
)
