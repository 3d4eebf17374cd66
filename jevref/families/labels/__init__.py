"""Label readout on any chat model: options are lettered, and the next token is the answer."""

import re

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families import Family
from jevref.families.labels.answer import answer
from jevref.families.labels.prompt import RULES, plan
from jevref.families.labels.settings import LabelsSettings

_CHAT_ARCHITECTURES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
# Files that decision models keep beside a torso: its answers would be wrong without them.
_HEAD_NAME = re.compile(r"head|adapter|lora|decision|decider|calibration|readout|judge|engine")
_TENSOR_FILE = re.compile(r".*\.(safetensors|pt|pth|bin|npz)")
_STOCK_FILE = re.compile(
    r"(model|pytorch_model|consolidated|training_args|optimizer|scheduler|rng).*"
)


def detect(checkpoint: Checkpoint) -> bool:
    if not checkpoint.has("config.json"):
        return False
    architectures = checkpoint.json("config.json").get("architectures") or []
    if not any(str(name).endswith(_CHAT_ARCHITECTURES) for name in architectures):
        return False
    for name in sorted(checkpoint.names()):
        if _HEAD_NAME.search(name.lower()) or (
            _TENSOR_FILE.fullmatch(name) and not _STOCK_FILE.fullmatch(name)
        ):
            raise CheckpointError(
                f"{checkpoint} holds {name}, which looks like part of a decision head of no known "
                "family. To ignore it and read labels from the chat model, set family to 'labels'."
            )
    return True


FAMILY = Family(
    name="labels",
    detect=detect,
    settings=LabelsSettings,
    rules=RULES,
    prompt=plan,
    answer=answer,
    network=f"{__name__}.network",
    last_resort=True,
)
