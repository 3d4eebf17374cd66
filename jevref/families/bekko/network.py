"""Bekko's encoder and heads, from the one module of its Sentence Transformers folder."""

from typing import Any

from pydantic import PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.families.bekko.head import BekkoHeads
from jevref.families.bekko.settings import MODULE_FOLDER, BekkoSettings
from jevref.heads import HeadOnTorso
from jevref.network import Description, Placement, Tensors
from jevref.settings import ConfigFile, Sourced
from jevref.torsos import make_torso
from jevref.torsos.ops import span_means
from jevref.weights.pretrained import model_from_tensors, read_config, read_named_tokens
from jevref.weights.tensors import make_head, read_safetensors, take_prefixed


class BekkoNetwork(HeadOnTorso):
    """Gives `logits` [rows, 1], since a row is one candidate."""

    def forward(self, inputs: Tensors) -> Tensors:
        candidates = span_means(self.torso(inputs).float(), inputs, "candidate")[:, 0]
        return {"logits": self.head(candidates, inputs["task"])}


class _InferenceConfig(ConfigFile):
    tasks: list[str]
    context_length: PositiveInt | None = None
    query_length: PositiveInt | None = None
    document_length: PositiveInt | None = None
    prefix_layout: str = "instruction_state"
    query_truncation: str = "balanced"
    task_tokens: Any = None
    choice_interaction: Any = None


def describe(checkpoint: Checkpoint) -> Description[BekkoSettings]:
    module = checkpoint.inside(MODULE_FOLDER)
    saved = _InferenceConfig.read(module, "inference_config.json")
    saved.require("query_truncation", "balanced")
    saved.require("task_tokens", None, {})
    saved.require("choice_interaction", None)
    config = read_config(module, "backbone_config.json")
    tokenizer, tokens = read_named_tokens(module.inside("tokenizer"), "cls_token", "sep_token")
    positions = config.max_position_embeddings
    context = saved.context_length or positions
    settings = BekkoSettings.gather(
        checkpoint,
        max_length=saved.source("context_length", context),
        position_limit=Sourced(positions, "backbone_config.json: max_position_embeddings"),
        max_prefix_length=saved.source("query_length", saved.query_length or context - 2),
        max_candidate_length=saved.source(
            "document_length", saved.document_length or min(3800, context - 3)
        ),
        prefix_layout=saved.source("prefix_layout"),
        tasks=saved.source("tasks"),
        **tokens,
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[BekkoSettings], placement: Placement
) -> BekkoNetwork:
    file, config = f"{MODULE_FOLDER}/model.safetensors", description.config
    origin, tensors = f"{checkpoint}/{file}", read_safetensors(checkpoint, file)
    backbone = take_prefixed(tensors, "encoder.backbone.")
    model = model_from_tensors(config, backbone, placement.dtype, origin)
    head = make_head(
        lambda: BekkoHeads(config.hidden_size, description.settings.tasks), tensors, origin
    )
    return BekkoNetwork(make_torso(model, "segments", placement.plain), head)
