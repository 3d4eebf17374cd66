"""Kev's torso and pointer head. `head.pt` holds the head and all of the settings."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from jevref.checkpoint import Checkpoint
from jevref.families.kev.prompt import DELIMITERS, MAX_ROW_TOKENS
from jevref.heads import PointerHead, PointerNetwork
from jevref.network import Description, Placement
from jevref.settings import ConfigFile, Settings, Temperature
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.weights.lora import adapted_model
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import make_head, read_pickle
from jevref.weights.text_model import read_text_config, read_text_model


class _HeadFile(ConfigFile):
    base: str
    base_revision: str | None = None
    head: dict[str, Tensor]
    head_dim: PositiveInt = 256
    temperature: Temperature = 1.0
    weights: Literal["lora", "full"] = "lora"
    option_isolation: bool = False
    special_embeddings: bool = False


def open_head_file(checkpoint: Checkpoint) -> tuple[_HeadFile, Checkpoint]:
    """The head's file, and where the torso's weights are."""
    saved = _HeadFile.read(checkpoint, "head.pt", read_pickle(checkpoint, "head.pt"))
    saved.require("option_isolation", False)
    saved.require("special_embeddings", False)
    saved.require("weights", "lora" if checkpoint.has("adapter_config.json") else "full")
    if saved.weights == "full":
        return saved, checkpoint
    return saved, checkpoint.base_model(saved.base, saved.base_revision)


def describe(checkpoint: Checkpoint) -> Description[Settings]:
    saved, base = open_head_file(checkpoint)
    if checkpoint.has("tokenizer.json"):
        # The file as it was at training time. AutoTokenizer would rebuild its split pattern.
        tokenizer = Tokenizer.from_file(checkpoint.path("tokenizer.json"))
    else:
        tokenizer, _ = read_tokenizer(base)
    for delimiter in DELIMITERS:
        tokenizer.token_id(delimiter)
    settings = Settings.gather(
        checkpoint,
        max_length=MAX_ROW_TOKENS,
        position_limit=MAX_ROW_TOKENS,
        temperature=saved.source("temperature"),
    )
    return Description(settings, tokenizer, read_text_config(base))


def build(
    checkpoint: Checkpoint, description: Description[Settings], placement: Placement
) -> PointerNetwork:
    saved, base = open_head_file(checkpoint)
    width = description.config.hidden_size
    head = make_head(
        lambda: PointerHead(width, saved.head_dim), saved.head, f"{checkpoint}/head.pt"
    )
    if saved.weights == "full":
        model = read_text_model(base, placement.dtype, placement.device_map)
    else:
        model = adapted_model(checkpoint, base, placement.dtype, placement.device_map)
    return PointerNetwork(make_torso(model, "causal", placement.plain), head)
