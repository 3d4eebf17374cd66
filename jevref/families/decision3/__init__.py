"""Decision 3.0: Qwen3.5 with attention both ways, and a readout over option codes."""

from jevref.checkpoint import Checkpoint
from jevref.families import Family
from jevref.families.decision3.answer import answer
from jevref.families.decision3.prompt import RULES, plan
from jevref.families.decision3.settings import CONFIG_FILE, Decision3Settings


def detect(checkpoint: Checkpoint) -> bool:
    # Other families use this file name too.
    config = checkpoint.json(CONFIG_FILE) if checkpoint.has(CONFIG_FILE) else {}
    return str(config.get("format_id")).startswith("d3-")


FAMILY = Family(
    name="decision3",
    detect=detect,
    settings=Decision3Settings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    web=f"{__name__}.web",
    request_options=("permutation_average",),
)
