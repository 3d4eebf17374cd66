"""A frozen reader, cut after its last tap, under Vega's engine and adapters."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading, validated
from jevref.families.vega.adapters import TARGETS, GatedAdapter
from jevref.families.vega.engine import Engine, EngineSizes
from jevref.families.vega.features import Pooler
from jevref.families.vega.settings import CONFIG_FILE, Adapter, VegaConfig, VegaSettings
from jevref.heads import HeadOnTorso
from jevref.manifest import sha256_of
from jevref.network import Description, Placement, Tensors
from jevref.settings import Sourced
from jevref.torsos import Torso, make_torso
from jevref.towers import describe_vision, with_tower
from jevref.weights.pretrained import read_tokenizer
from jevref.weights.tensors import make_head, read_head, read_safetensors
from jevref.weights.text_model import read_text_config, read_text_model

logger = logging.getLogger("jevref")

_ENGINE_FILE = "engine.safetensors"
_MOST_PIXELS = 1_048_576
_STATISTICS = {"feat_mu": "mu", "feat_sd": "sd", "opt_mu": "omu", "opt_sd": "osd"}
# Configs name some readers without their owner.
_OWNERS = {
    **dict.fromkeys(["Qwen3.5-0.8B", "Qwen3.5-4B", "Qwen3.8-27B"], "Qwen"),
    **dict.fromkeys(["gemma-3-1b-it", "gemma-3-27b-it"], "google"),
}
_REVISIONS = {"Qwen/Qwen3.5-0.8B": "2fc06364715b967f1860aea9cf38778875588b17"}


class VegaNetwork(HeadOnTorso):
    exact = ("head", "pooler", "adapters")  # the particle's steps magnify rounding

    def __init__(
        self, torso: Torso, pooler: Pooler, engine: Engine, adapters: list[GatedAdapter]
    ) -> None:
        super().__init__(torso, engine)
        self.pooler, self.adapters = pooler, nn.ModuleList(adapters)
        self.layers = sorted({*pooler.feature_layers, *pooler.option_layers})
        torso.keep_layers(self.layers[-1] + 1)

    def forward(self, inputs: Tensors) -> Tensors:
        taps = [tap.float() for tap in self.torso.taps(inputs, self.layers)]
        features = self.pooler(dict(zip(self.layers, taps, strict=True)), inputs)
        return self.head(features, list(self.adapters), inputs["gate_modes"])


def describe(checkpoint: Checkpoint) -> Description[VegaSettings]:
    saved = VegaConfig.read(checkpoint, CONFIG_FILE)
    reader = _reader(checkpoint, saved)
    config = read_text_config(reader)
    tokenizer, stock = read_tokenizer(reader)
    bos_ids = [stock.bos_token_id] * (stock.bos_token_id is not None)
    settings = VegaSettings.gather(
        checkpoint,
        **saved.settings(),
        **describe_vision(reader, tokenizer, 1, (None, _MOST_PIXELS), replaces_state=True),
        position_limit=Sourced(config.max_position_embeddings, "the reader's config.json"),
        bos_ids=Sourced(bos_ids, "the reader's tokenizer"),
        installed=Sourced(list(_adapters(checkpoint).values()), "adapters/"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[VegaSettings], placement: Placement
) -> VegaNetwork:
    saved, config = VegaConfig.read(checkpoint, CONFIG_FILE), description.config
    sizes = validated(EngineSizes, checkpoint.json(CONFIG_FILE), f"{checkpoint}/{CONFIG_FILE}")
    if (deepest := max([*sizes.feature_layers, *sizes.option_layers])) >= config.num_hidden_layers:
        raise CheckpointError(
            f"{checkpoint} reads layer {deepest}, and its reader has {config.num_hidden_layers}. "
            "Use the reader that it was trained on."
        )
    tensors = read_safetensors(checkpoint, _ENGINE_FILE)
    statistics = {name: tensors.pop(name) for name in _STATISTICS if name in tensors}
    engine = make_head(lambda: Engine(sizes), tensors, f"{checkpoint}/{_ENGINE_FILE}")
    if saved.port:  # vega-U has statistics per reader, and ignores the engine's
        path = checkpoint.path(saved.raw_stats)
        with reading(path), np.load(path, allow_pickle=False) as arrays:
            statistics = {name: torch.from_numpy(arrays[key]) for name, key in _STATISTICS.items()}
        statistics |= read_safetensors(checkpoint, saved.port)
    pooler = make_head(
        lambda: Pooler(sizes, config.hidden_size, bool(saved.port)), statistics, checkpoint
    )

    targets: dict[str, Any] = {target: engine.get_submodule(target) for target in TARGETS}
    adapters = [
        read_head(
            partial(GatedAdapter, targets, sizes.d_model, one.rank, one.alpha), checkpoint, file
        )
        for file, one in _adapters(checkpoint).items()
    ]
    model = read_text_model(
        reader := _reader(checkpoint, saved), placement.dtype, placement.device_map
    )
    network = VegaNetwork(make_torso(model, "causal", placement.plain), pooler, engine, adapters)
    return with_tower(network, reader, description.settings.vision, placement)


def _reader(checkpoint: Checkpoint, saved: VegaConfig) -> Checkpoint:
    if "backbone" in checkpoint.names():
        return checkpoint.base_model("backbone", None)
    name = saved.backbone or ""
    # It may be a path on the machine that trained the engine.
    here = name in checkpoint.names() or (not checkpoint.revision and name and Path(name).is_dir())
    if not here and (name.count("/") != 1 or name.startswith(("/", "."))):
        name = saved.backbone_name or name
        name = f"{_OWNERS[name]}/{name}" if name in _OWNERS else name
    return checkpoint.base_model(name, _REVISIONS.get(name))


def _adapters(checkpoint: Checkpoint) -> dict[str, Adapter]:
    """By weights file, in name order, less any that were trained for another engine."""
    if "adapters" not in checkpoint.names():
        return {}
    engine, adapters = sha256_of(checkpoint.path(_ENGINE_FILE)), {}
    for name in sorted(checkpoint.inside("adapters").names()):
        if name.endswith(".json"):
            file = f"adapters/{name}"
            saved = checkpoint.json(file)
            if (saved.get("base_engine_sha256") or engine) == engine:
                weights = f"{file.removesuffix('.json')}.safetensors"
                adapters[weights] = validated(Adapter, saved, f"{checkpoint}/{file}")
            else:
                logger.info(
                    "%s/%s was trained for another engine, and is skipped.", checkpoint, file
                )
    return adapters
