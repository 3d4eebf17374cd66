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
    TRAINED_CHOICES,
    AutoTrustSettings,
)
from jevref.heads import LabelHead, LabelNetwork
from jevref.letters import find_labels
from jevref.network import Description, Placement
from jevref.questions import QuestionType
from jevref.settings import ConfigFile, Sourced, Temperature
from jevref.torsos import make_torso
from jevref.towers import describe_vision, with_tower
from jevref.weights.lora import merge_lora
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import require_match
from jevref.weights.text_model import position_limits, read_text_config, read_text_model_and_output

logger = logging.getLogger("jevref")

_MAX_ROW_TOKENS = 32_768
_LONGER_ROW_TOKENS = 65_536  # of JEV-35B and GEV
_MOST_IMAGES = 8


class _HeadFile(ConfigFile):
    verbalizer_ids: list[int]
    bias: list[float]
    slots: dict[str, Any]
    merged: Any = False  # the LoRA is in the weights already
    prefix_token: int | None = None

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
    head.require(
        "ranges",
        *(
            {"noul": [0, 2], "score": [2, 8], "choice": [8, 8 + count]}
            for count in (TRAINED_CHOICES, MAX_LABELS)
        ),
    )
    head.require("template_version", "bare-v1")
    config = read_text_config(checkpoint)
    tokenizer, _ = read_tokenizer(checkpoint)
    labels = find_labels(
        tokenizer, MAX_LABELS, lambda label, id: id in tokenizer.encode(f"x\n{label}) y")
    )
    trained = head.verbalizer_ids[FIRST_SLOT["choice"] :]
    if (
        not len(head.bias) == len(head.verbalizer_ids) == head.ranges["choice"][1]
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
    gemma = config.model_type.startswith("gemma")
    prefix = "<bos>" if gemma else None
    if head.prefix_token is not None:
        prefix = tokenizer.token(head.prefix_token)
    if prefix not in (None, *tokenizer.control_tokens):
        raise CheckpointError(
            f"The prefix_token of {checkpoint} is {prefix!r}, which is not one of its tokenizer's "
            "added tokens. Download it again."
        )
    settings = AutoTrustSettings.gather(
        checkpoint,
        **position_limits(config, _LONGER_ROW_TOKENS if gemma or head.merged else _MAX_ROW_TOKENS),
        **describe_vision(checkpoint, tokenizer, _MOST_IMAGES, gemma=True),
        trained_choices=head.source("slots", len(trained)),
        strategy="tournament" if gemma else "single",
        prefix_token=prefix,
        **calibration,
        labels=Sourced(list(labels), "the tokenizer"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[AutoTrustSettings], placement: Placement
) -> LabelNetwork:
    saved, adapter = _HeadFile.read(checkpoint, HEAD_FILE), checkpoint.inside("adapter_vllm")
    model, output = read_text_model_and_output(checkpoint, placement.dtype, placement.device_map)
    # Labels past the trained slots have the base model's own rows, and no bias.
    labels = [description.tokenizer.encode(label)[0] for label in description.settings.labels]
    ids, slots = saved.verbalizer_ids[: FIRST_SLOT["choice"]] + labels, len(saved.bias)
    weight, bias = output.detach()[ids].float().cpu(), torch.zeros(len(ids))
    bias[:slots] = torch.tensor(saved.bias)
    if not saved.merged:
        update = merge_lora(model, adapter, output)
        require_match(adapter, missing=["lm_head.lora_A.weight"] * (update is None))
        assert update is not None
        weight[:slots] += update.up[saved.verbalizer_ids] @ update.down
    head = LabelHead(weight, bias, getattr(description.config, "final_logit_softcapping", None))
    network = LabelNetwork(make_torso(model, "causal", placement.plain), head)
    return with_tower(network, checkpoint, description.settings.vision, placement)
