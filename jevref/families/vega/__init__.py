"""Vega: features of a frozen decoder launch a particle, which settles among the options' wells."""

from jevref.families import Family
from jevref.families.vega.answer import answer
from jevref.families.vega.prompt import RULES, plan
from jevref.families.vega.settings import CONFIG_FILE, VegaSettings

FAMILY = Family(
    name="vega",
    detect=lambda checkpoint: checkpoint.has(CONFIG_FILE),
    settings=VegaSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
    request_options=("views",),
    probability_extras=("gate",),
)
