"""Decision 2.0: a decoder, and a head that compares each option's end with the row's last token."""

from jevref.checkpoint import Checkpoint
from jevref.families import Family
from jevref.families.decision2.answer import answer
from jevref.families.decision2.prompt import RULES, plan
from jevref.families.decision2.settings import CONFIG_FILE, Decision2Settings


def detect(checkpoint: Checkpoint) -> bool:
    # Other families use this file name too.
    config = checkpoint.json(CONFIG_FILE) if checkpoint.has(CONFIG_FILE) else {}
    return str(config.get("prompt_version")).startswith("decision2-")


FAMILY = Family(
    name="decision2",
    detect=detect,
    settings=Decision2Settings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
)
