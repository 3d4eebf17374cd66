"""open-jev: DeBERTa reads the whole request in one row, and options are matched to questions."""

from jevref.families import Family
from jevref.families.open_jev.answer import answer
from jevref.families.open_jev.prompt import RULES, plan
from jevref.families.open_jev.settings import CONFIG_FILE, OpenJevSettings

FAMILY = Family(
    name="open-jev",
    detect=lambda checkpoint: checkpoint.has(CONFIG_FILE),
    settings=OpenJevSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
)
