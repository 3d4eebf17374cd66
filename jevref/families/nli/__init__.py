"""Zero-shot decisions from an entailment classifier: the baseline for decision models."""

from jevref.checkpoint import Checkpoint
from jevref.families import Family
from jevref.families.nli.answer import answer
from jevref.families.nli.prompt import RULES, plan
from jevref.families.nli.settings import NliSettings, find_classes


def detect(checkpoint: Checkpoint) -> bool:
    if not checkpoint.has("config.json"):
        return False
    config = checkpoint.json("config.json")
    architectures = config.get("architectures") or []
    classifier = any(str(name).endswith("ForSequenceClassification") for name in architectures)
    return classifier and find_classes(config) is not None


FAMILY = Family(
    name="nli",
    detect=detect,
    settings=NliSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    request_options=("hypothesis_template",),
)
