"""Julia: Laya's network, with options shown by their descriptions alone and no calibration."""

from jevref.families import Family
from jevref.families.julia.answer import answer
from jevref.families.julia.prompt import RULES, plan
from jevref.families.julia.settings import CONFIG_FILE, JuliaSettings

FAMILY = Family(
    name="julia",
    detect=lambda checkpoint: checkpoint.has(CONFIG_FILE),
    settings=JuliaSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
)
