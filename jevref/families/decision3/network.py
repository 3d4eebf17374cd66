"""The text side of a Qwen3.5 model, with its attention opened up, under the code readout."""

from typing import Any, Literal, Self

import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt, model_validator

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading
from jevref.families.decision3.prompt import CLOSING, OPENING, SYSTEM
from jevref.families.decision3.settings import CONFIG_FILE, Decision3Settings
from jevref.heads import LabelHead, LabelNetwork
from jevref.letters import find_labels
from jevref.network import Description, Placement
from jevref.settings import ConfigFile, Sourced, Temperature
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import read_head
from jevref.weights.text_model import read_text_config, read_text_model

_CODES = 255


class _Steps(BaseModel):
    max_questions: list[PositiveInt]
    temperature: list[Temperature]

    @model_validator(mode="after")
    def _ends_with_the_rest(self) -> Self:
        if len(self.temperature) != len(self.max_questions) + 1:
            raise ValueError("temperature must have one entry more than max_questions")
        return self


class _DecisionConfig(ConfigFile):
    format_version: int
    format_id: str
    prompt: str = "d3"
    codes: list[str]
    token_ids: list[int]
    temperature: Temperature = 1.0
    temperature_by_questions: _Steps | None = None
    attention_mode: str = "causal"
    pooling: str = "last"
    max_length: NonNegativeInt | None = None
    validated_length: NonNegativeInt | None = None
    readout_dtype: Literal["float32", "bfloat16"] = "float32"
    prompt_layout: str | None = None
    systemone: Any = None


def describe(checkpoint: Checkpoint) -> Description[Decision3Settings]:
    saved = _DecisionConfig.read(checkpoint, CONFIG_FILE)
    saved.require("format_version", 1)
    saved.require("format_id", "d3-code-readout-v1")
    saved.require("prompt", "d3")
    saved.require("pooling", "last")
    saved.require("attention_mode", "noncausal_full_attention", "prefix_bidir", "causal")
    saved.require("prompt_layout", None)
    saved.require("systemone", None, False, {})
    config = read_text_config(checkpoint)
    if config.model_type != "qwen3_5_text":
        raise CheckpointError(
            f"{checkpoint} has a {config.model_type} torso, and jevref implements Decision 3.0 "
            "only on Qwen3.5. Use the maker's runtime."
        )
    tokenizer, stock = read_tokenizer(checkpoint)
    _check_tokenizer(checkpoint, saved, tokenizer, stock)

    positions = Sourced(config.max_position_embeddings, "config.json: max_position_embeddings")
    caps = [saved.source(key) for key in ("max_length", "validated_length") if getattr(saved, key)]
    calibration = {"temperature": saved.source("temperature")}
    if steps := saved.temperature_by_questions:
        pairs = list(zip(steps.max_questions, steps.temperature, strict=False))
        calibration = {
            "temperature": saved.source("temperature_by_questions", steps.temperature[-1]),
            "temperature_by_questions": saved.source("temperature_by_questions", pairs),
        }
    settings = Decision3Settings.gather(
        checkpoint,
        max_length=min([*caps, positions], key=lambda cap: cap.value),
        position_limit=positions,
        attention_mode=saved.source("attention_mode"),
        codes=saved.source("codes"),
        **calibration,
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[Decision3Settings], placement: Placement
) -> LabelNetwork:
    width = description.config.hidden_size
    head = read_head(
        lambda: LabelHead(torch.empty(_CODES, width)), checkpoint, "readout.safetensors"
    )
    if _DecisionConfig.read(checkpoint, CONFIG_FILE).readout_dtype == "bfloat16":
        head = LabelHead(head.weight.bfloat16())
    model = read_text_model(checkpoint, placement.dtype)
    causal = description.settings.attention_mode == "causal"
    return LabelNetwork(
        make_torso(model, "causal" if causal else "segments", placement.plain), head
    )


def _check_tokenizer(
    checkpoint: Checkpoint, saved: _DecisionConfig, tokenizer: Tokenizer, stock: Any
) -> None:
    """The codes and the template must be those that the readout was trained with."""
    closing = tokenizer.trusted(CLOSING)
    before = tokenizer.encode(*closing)
    codes = find_labels(
        tokenizer, _CODES, lambda code, id: tokenizer.encode(*closing, code) == (*before, id)
    )
    if len(codes) < _CODES or [list(codes), list(codes.values())] != [saved.codes, saved.token_ids]:
        raise CheckpointError(
            f"The codes in {checkpoint}/{CONFIG_FILE} are not those that its tokenizer gives. "
            "Download the checkpoint again."
        )
    turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "?"}]
    with reading(f"the chat template of {checkpoint}"):
        rendered = stock.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
    if rendered != f"{OPENING}?{CLOSING}":
        raise CheckpointError(
            f"The chat template of {checkpoint} gives another prompt than Decision 3.0's, which "
            "jevref does not implement. Use the maker's runtime."
        )
