"""A Qwen3.5 or Gemma 4 base with its LoRA merged, under a pointer head with a norm."""

from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.strands.settings import (
    CONFIG_FILES,
    StrandsConfig,
    StrandsSettings,
    ids_around_state,
)
from jevref.heads import PointerHead, PointerNetwork
from jevref.network import Description, Placement
from jevref.settings import Sourced
from jevref.torsos import make_torso
from jevref.towers import describe_vision, with_tower
from jevref.weights.lora import adapted_model
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import make_head, read_pickle, read_safetensors
from jevref.weights.text_model import read_text_config, read_text_model


def open_config(checkpoint: Checkpoint) -> tuple[StrandsConfig, Checkpoint]:
    """The config, and the base model."""
    file = next(filter(checkpoint.has, CONFIG_FILES), CONFIG_FILES[0])
    saved = StrandsConfig.read(checkpoint, file)
    saved.require("head_type", "pointer")
    saved.require("attention_mode", "causal")
    saved.require("full_weight_targets", None, [])
    revision = saved.base_revision
    if revision is None and checkpoint.has("provenance.json"):
        provenance = checkpoint.json("provenance.json")
        if provenance.get("base_model") == saved.base_model:
            revision = provenance.get("base_model_revision")
    return saved, checkpoint.base_model(saved.base_model, revision)


def describe(checkpoint: Checkpoint) -> Description[StrandsSettings]:
    saved, base = open_config(checkpoint)
    config = read_text_config(base)
    tokenizer, stock = read_tokenizer(checkpoint)
    settings = StrandsSettings.gather(
        checkpoint,
        **saved.settings(),
        **ids_around_state(tokenizer, stock.bos_token_id if saved.force_bos else None),
        **describe_vision(base, tokenizer, most_images=4, longest_side=448, upright_on_white=True),
        position_limit=Sourced(config.max_position_embeddings, "the base's config.json"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[StrandsSettings], placement: Placement
) -> PointerNetwork:
    saved, base = open_config(checkpoint)
    width = description.config.hidden_size
    head = make_head(
        lambda: PointerHead(width, saved.pointer_dim, normed=True),
        _head_tensors(checkpoint),
        f"the head of {checkpoint}",
    )
    if saved.use_lora:
        model = adapted_model(
            checkpoint.inside("lora"), base, placement.dtype, placement.device_map
        )
    else:
        model = read_text_model(base, placement.dtype, placement.device_map)
    network = PointerNetwork(make_torso(model, "causal", placement.plain), head)
    return with_tower(network, base, description.settings.vision, placement)


def _head_tensors(checkpoint: Checkpoint) -> dict[str, Any]:
    """A release has head.safetensors, and a training folder slot_head.pt."""
    if not checkpoint.has("slot_head.pt"):
        return read_safetensors(checkpoint, "head.safetensors")
    if checkpoint.has("head.safetensors"):
        raise CheckpointError(f"{checkpoint} has both head.safetensors and slot_head.pt. Keep one.")
    return read_pickle(checkpoint, "slot_head.pt")
