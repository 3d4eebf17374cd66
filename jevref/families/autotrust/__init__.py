"""AutoTrust JEV: a decoder with a LoRA, read through some rows of its own output matrix."""

from jevref.families import Family
from jevref.families.autotrust.answer import answer
from jevref.families.autotrust.prompt import RULES, plan
from jevref.families.autotrust.settings import CALIBRATION_FILE, HEAD_FILE, AutoTrustSettings

FAMILY = Family(
    name="autotrust",
    detect=lambda checkpoint: checkpoint.has(HEAD_FILE) and checkpoint.has(CALIBRATION_FILE),
    settings=AutoTrustSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    request_options=("strategy",),
)
