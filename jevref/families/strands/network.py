"""A Qwen3.5 or Gemma 4 base with its LoRA merged, under a pointer head with a norm."""

from typing import Any

from pydantic import PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.strands.settings import CONFIG_FILES, StrandsSettings
from jevref.heads import PointerHead, PointerNetwork
from jevref.network import Description, Placement
from jevref.questions import QUESTION_TYPES, QuestionType
from jevref.settings import ConfigFile, Sourced, Temperature
from jevref.torsos import make_torso
from jevref.weights.lora import adapted_model
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import make_head, read_pickle, read_safetensors
from jevref.weights.text_model import read_text_config, read_text_model


class _StrandsConfig(ConfigFile):
    base_model: str
    base_revision: str | None = None
    head_type: str = "slot"
    pointer_dim: PositiveInt = 256
    max_length: PositiveInt = 3072
    temperature: Temperature = 1.0
    temperature_by_kind: dict[QuestionType, Temperature] | None = None
    ordinal_smoothing: float = 0.0
    use_lora: bool = True
    force_bos: bool = False
    attention_mode: str = "causal"
    full_weight_targets: Any = None


def _open(checkpoint: Checkpoint) -> tuple[_StrandsConfig, Checkpoint]:
    """The config, and the base model."""
    file = next(filter(checkpoint.has, CONFIG_FILES), CONFIG_FILES[0])
    saved = _StrandsConfig.read(checkpoint, file)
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
    saved, base = _open(checkpoint)
    config = read_text_config(base)
    tokenizer, stock = read_tokenizer(checkpoint)
    around = [token_id for token_id, _ in tokenizer.template(texts=1)]
    before, after = around[: around.index(None)], around[around.index(None) + 1 :]
    if saved.force_bos and stock.bos_token_id is not None and before[:1] != [stock.bos_token_id]:
        before.insert(0, stock.bos_token_id)
    by_kind = dict.fromkeys(QUESTION_TYPES, saved.temperature) | (saved.temperature_by_kind or {})
    settings = StrandsSettings.gather(
        checkpoint,
        max_length=saved.source("max_length"),
        position_limit=Sourced(config.max_position_embeddings, "the base's config.json"),
        temperature=saved.source(
            "temperature_by_kind" if saved.temperature_by_kind else "temperature", by_kind
        ),
        ordinal_smoothing=saved.source("ordinal_smoothing"),
        ids_before_state=Sourced(before, "the tokenizer, and force_bos"),
        ids_after_state=Sourced(after, "the tokenizer"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[StrandsSettings], placement: Placement
) -> PointerNetwork:
    saved, base = _open(checkpoint)
    width = description.config.hidden_size
    head = make_head(
        lambda: PointerHead(width, saved.pointer_dim, normed=True),
        _head_tensors(checkpoint),
        f"the head of {checkpoint}",
    )
    if saved.use_lora:
        model = adapted_model(checkpoint.inside("lora"), base, placement.dtype)
    else:
        model = read_text_model(base, placement.dtype)
    return PointerNetwork(make_torso(model, "causal", placement.plain), head)


def _head_tensors(checkpoint: Checkpoint) -> dict[str, Any]:
    """A release has head.safetensors, and a training folder slot_head.pt."""
    if not checkpoint.has("slot_head.pt"):
        return read_safetensors(checkpoint, "head.safetensors")
    if checkpoint.has("head.safetensors"):
        raise CheckpointError(f"{checkpoint} has both head.safetensors and slot_head.pt. Keep one.")
    return read_pickle(checkpoint, "slot_head.pt")
