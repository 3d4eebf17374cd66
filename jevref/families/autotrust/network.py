"""The base model in the root, the LoRA in `adapter_vllm/`, and slots cut from the output matrix.

Some releases hold the same model again as `adapter/` and `head.safetensors`. Those are not read:
that head has the LoRA's change in it already.
"""

import logging
from typing import Any

import torch

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.autotrust.prompt import MAX_LABELS
from jevref.families.autotrust.settings import (
    CALIBRATION_FILE,
    FIRST_SLOT,
    HEAD_FILE,
    AutoTrustSettings,
)
from jevref.heads import LabelHead, LabelNetwork
from jevref.letters import find_labels
from jevref.network import Description, Placement
from jevref.questions import QuestionType
from jevref.settings import ConfigFile, Sourced, Temperature
from jevref.torsos import make_torso
from jevref.weights.lora import merge_lora
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import require_match
from jevref.weights.text_model import position_limits, read_text_config, read_text_model_and_output

logger = logging.getLogger("jevref")

_MAX_ROW_TOKENS = 32_768
_RANGES = {"noul": [0, 2], "score": [2, 8], "choice": [8, 24]}
_SLOTS = 24


class _HeadFile(ConfigFile):
    verbalizer_ids: list[int]
    bias: list[float]
    slots: dict[str, Any]
    merged: Any = False
    prefix_token: Any = None

    @property
    def ranges(self) -> Any:
        return self.slots.get("ranges")

    @property
    def template_version(self) -> Any:
        return self.slots.get("template_version", "bare-v1")


class _Calibration(ConfigFile):
    per_kind: dict[QuestionType, Temperature]


def describe(checkpoint: Checkpoint) -> Description[AutoTrustSettings]:
    head = _HeadFile.read(checkpoint, HEAD_FILE)
    head.require("merged", False)  # JEV-35B
    head.require("prefix_token", None)  # GEV
    head.require("ranges", _RANGES)
    head.require("template_version", "bare-v1")
    config = read_text_config(checkpoint)
    tokenizer, _ = read_tokenizer(checkpoint)
    labels = find_labels(
        tokenizer, MAX_LABELS, lambda label, id: id in tokenizer.encode(f"x\n{label}) y")
    )
    trained = head.verbalizer_ids[FIRST_SLOT["choice"] :]
    if (
        not len(head.bias) == len(head.verbalizer_ids) == _SLOTS
        or trained != [*labels.values()][: len(trained)]
    ):
        raise CheckpointError(
            f"The slots in {checkpoint}/{HEAD_FILE} do not match its tokenizer. Download it again."
        )
    calibration = {}
    if checkpoint.has(CALIBRATION_FILE):
        calibration["temperature"] = _Calibration.read(checkpoint, CALIBRATION_FILE).source(
            "per_kind"
        )
    else:
        logger.warning(
            "warning: %s has no %s, so it is uncalibrated.", checkpoint, CALIBRATION_FILE
        )
    settings = AutoTrustSettings.gather(
        checkpoint,
        **position_limits(config, _MAX_ROW_TOKENS),
        **calibration,
        labels=Sourced(list(labels), "the tokenizer"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[AutoTrustSettings], placement: Placement
) -> LabelNetwork:
    saved, adapter = _HeadFile.read(checkpoint, HEAD_FILE), checkpoint.inside("adapter_vllm")
    model, output = read_text_model_and_output(checkpoint, placement.dtype)
    update = merge_lora(model, adapter, output)
    require_match(adapter, missing=["lm_head.lora_A.weight"] * (update is None))
    assert update is not None

    # Labels past the trained slots have the base model's own rows, and no bias.
    labels = [description.tokenizer.encode(label)[0] for label in description.settings.labels]
    ids = saved.verbalizer_ids[: FIRST_SLOT["choice"]] + labels
    weight, bias = output.detach()[ids].float(), torch.zeros(len(ids))
    weight[:_SLOTS] += update.up[saved.verbalizer_ids] @ update.down
    bias[:_SLOTS] = torch.tensor(saved.bias)
    return LabelNetwork(make_torso(model, "causal", placement.plain), LabelHead(weight, bias))
