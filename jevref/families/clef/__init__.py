"""clef: a decoder reads state and schema in one row, and a head decides all fields jointly."""

from jevref.families import Family
from jevref.families.clef.answer import answer
from jevref.families.clef.prompt import RULES, plan
from jevref.families.clef.settings import CONFIG_FILE, ClefSettings

FAMILY = Family(
    name="clef",
    detect=lambda checkpoint: checkpoint.has(CONFIG_FILE),
    settings=ClefSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
)
