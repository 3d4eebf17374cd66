"""A bare Qwen torso, or a LoRA on one, under the candidate head. The manifest has the settings."""

from typing import Any

from pydantic import BaseModel, PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.decision2.head import CandidateHead
from jevref.families.decision2.settings import CONFIG_FILE, Decision2Settings
from jevref.heads import PointerNetwork
from jevref.network import Description, Placement
from jevref.questions import QuestionType
from jevref.settings import ConfigFile, Sourced, Temperature
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.weights.lora import adapted_model
from jevref.weights.tensors import read_head
from jevref.weights.text_model import read_text_config, read_text_model

_ARCHITECTURE = "{}-text-endpoints-global-query-shared-bilinear-mlp"


class _DecisionConfig(ConfigFile):
    prompt_version: str
    architecture: str
    head_dim: PositiveInt = 256
    head_variant: str = "shared"
    checkpoint_format: str = "full"
    readout: str | None = None
    dec_residual: Any = None


class _Named(BaseModel):
    file: str


class _Base(BaseModel):
    repo_id: str
    revision: str | None = None


class _Manifest(ConfigFile):
    profile: str
    max_input_tokens: PositiveInt
    identity: dict[str, Any] = {}
    base: _Base | None = None
    calibration: _Named | str | None = None
    score_bias: _Named | None = None
    storage: Any = None


class _ScoreBias(ConfigFile):
    format: str
    model_sha256: str
    offsets: dict[int, list[float]]


class _Calibration(ConfigFile):
    temperature_by_type: dict[QuestionType, Temperature]


def _open(checkpoint: Checkpoint) -> tuple[_DecisionConfig, _Manifest, Checkpoint]:
    """The config, the manifest, and where the torso's weights are."""
    saved = _DecisionConfig.read(checkpoint, CONFIG_FILE)
    saved.require("prompt_version", "decision2-segmented-options-global-query-v1")
    saved.require("architecture", _ARCHITECTURE.format("qwen3"), _ARCHITECTURE.format("qwen3.5"))
    saved.require("head_variant", "shared")
    saved.require("readout", None, "head")
    saved.require("dec_residual", None)
    manifest = _Manifest.read(checkpoint, "MODEL_MANIFEST.json")
    manifest.require("storage", None)
    if manifest.profile == "qwen-adapter" and manifest.base:
        return saved, manifest, checkpoint.base_model(manifest.base.repo_id, manifest.base.revision)
    manifest.require("profile", "qwen-full")
    saved.require("checkpoint_format", "full")
    return saved, manifest, checkpoint.inside("backbone")


def describe(checkpoint: Checkpoint) -> Description[Decision2Settings]:
    _, manifest, backbone = _open(checkpoint)
    config = read_text_config(backbone)
    calibration = {}
    if named := manifest.calibration:
        fitted = _Calibration.read(checkpoint, named if isinstance(named, str) else named.file)
        calibration["temperature"] = fitted.source("temperature_by_type")
    if manifest.score_bias:
        bias = _ScoreBias.read(checkpoint, manifest.score_bias.file)
        bias.require("format", "dev2-score-bias-v1")
        if bias.model_sha256 != manifest.identity.get("model_sha256"):
            raise CheckpointError(
                f"{checkpoint}/{manifest.score_bias.file} was fitted to other weights than the "
                "manifest names. Download the checkpoint again."
            )
        calibration["score_offsets"] = bias.source("offsets")
    settings = Decision2Settings.gather(
        checkpoint,
        max_length=manifest.source("max_input_tokens"),
        position_limit=Sourced(config.max_position_embeddings, "the backbone's config.json"),
        **calibration,
    )
    # The file as it is: AutoTokenizer would rebuild its split pattern, or ask to run code.
    return Description(settings, Tokenizer.from_file(checkpoint.path("tokenizer.json")), config)


def build(
    checkpoint: Checkpoint, description: Description[Decision2Settings], placement: Placement
) -> PointerNetwork:
    saved, manifest, backbone = _open(checkpoint)
    width = description.config.hidden_size
    head = read_head(
        lambda: CandidateHead(width, saved.head_dim), checkpoint, "decision_head.safetensors"
    )
    if manifest.profile == "qwen-adapter":
        model = adapted_model(
            checkpoint.inside("adapter"), backbone, placement.dtype, placement.device_map
        )
    else:
        model = read_text_model(backbone, placement.dtype, placement.device_map)
    return PointerNetwork(make_torso(model, "causal", placement.plain), head)
