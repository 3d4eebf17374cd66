"""The text side of a Qwen3.5 model, with its attention opened up, under the code readout."""

from typing import Any

import torch

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading
from jevref.families.decision3.prompt import CLOSING, OPENING, SYSTEM
from jevref.families.decision3.settings import CONFIG_FILE, Decision3Settings, DecisionConfig
from jevref.heads import LabelHead, LabelNetwork
from jevref.images.sources import MAX_IMAGES
from jevref.letters import find_labels
from jevref.network import Description, Placement
from jevref.settings import Sourced
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.towers import describe_vision, with_tower
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import read_head
from jevref.weights.text_model import read_text_config, read_text_model

_CODES = 255
_PIXELS = (65_536, 1_638_400)


def describe(checkpoint: Checkpoint) -> Description[Decision3Settings]:
    saved = DecisionConfig.read(checkpoint, CONFIG_FILE)
    config = read_text_config(checkpoint)
    if config.model_type != "qwen3_5_text":
        raise CheckpointError(
            f"{checkpoint} has a {config.model_type} torso, and jevref implements Decision 3.0 "
            "only on Qwen3.5. Use the maker's runtime."
        )
    fields = saved.settings(
        Sourced(config.max_position_embeddings, "config.json: max_position_embeddings")
    )
    tokenizer, stock = read_tokenizer(checkpoint)
    _check_tokenizer(checkpoint, saved, tokenizer, stock)

    settings = Decision3Settings.gather(
        checkpoint, **fields, **describe_vision(checkpoint, tokenizer, MAX_IMAGES, _PIXELS)
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[Decision3Settings], placement: Placement
) -> LabelNetwork:
    width = description.config.hidden_size
    head = read_head(
        lambda: LabelHead(torch.empty(_CODES, width)), checkpoint, "readout.safetensors"
    )
    if DecisionConfig.read(checkpoint, CONFIG_FILE).readout_dtype == "bfloat16":
        head = LabelHead(head.weight.bfloat16())
    model = read_text_model(checkpoint, placement.dtype, placement.device_map)
    causal = description.settings.attention_mode == "causal"
    torso = make_torso(model, "causal" if causal else "segments", placement.plain)
    return with_tower(LabelNetwork(torso, head), checkpoint, description.settings.vision, placement)


def _check_tokenizer(
    checkpoint: Checkpoint, saved: DecisionConfig, tokenizer: Tokenizer, stock: Any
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
