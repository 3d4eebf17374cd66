"""The text torso of a decoder checkpoint, however it is wrapped, sharded and prefixed."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.network import DeviceMap
from jevref.settings import Sourced
from jevref.weights.devices import device_of, devices_for
from jevref.weights.pretrained import model_from_tensors, read_config
from jevref.weights.tensors import read_for, require_match

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_EMBEDDING = "embed_tokens.weight"
_OUTPUT = re.compile(r"(language_model\.)?lm_head\.weight")
# Towers for images and audio, and layers that predict further tokens.
_SKIPPED = re.compile(
    r"(model\.)?(mtp|visual|vision_tower|vision_embedder|audio_tower|embed_vision|embed_audio"
    r"|multi_modal_projector)\."
)


def read_text_config(checkpoint: Checkpoint) -> Any:
    return read_config(checkpoint).get_text_config()


def position_limits(config: Any, makers_limit: int) -> dict[str, Any]:
    """The settings on length where the maker has a limit, and the torso may have a lower one."""
    if not (count := getattr(config, "max_position_embeddings", None)):
        return {"max_length": makers_limit, "position_limit": makers_limit}
    positions = Sourced(count, "config.json: max_position_embeddings")
    return {
        "max_length": positions if count < makers_limit else makers_limit,
        "position_limit": positions,
    }


def text_model_outline(config: Any) -> Any:
    """The base model's modules and shapes, with no weights."""
    with torch.device("meta"):
        return transformers.AutoModel.from_config(config)


def read_text_model(
    checkpoint: Checkpoint, dtype: torch.dtype, device_map: DeviceMap = None
) -> Any:
    """The transformers base model."""
    return _read(checkpoint, dtype, device_map, output=False)[0]


def read_text_model_and_output(
    checkpoint: Checkpoint, dtype: torch.dtype, device_map: DeviceMap = None
) -> tuple[Any, torch.Tensor]:
    """The base model, and its output matrix [vocabulary, width]: the embeddings, if it is tied."""
    model, matrices = _read(checkpoint, dtype, device_map, output=True)
    return model, matrices[0] if matrices else model.embed_tokens.weight


def read_part(checkpoint: Checkpoint, part: str, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """The tensors of a module beside the text torso, such as "visual", without its name."""
    prefix = re.compile(rf"(model\.)?{part}\.")
    tensors = _read_shards(checkpoint, dtype, lambda name: bool(prefix.match(name)))
    return {prefix.sub("", name, count=1): tensor for name, tensor in tensors.items()}


def _read(
    checkpoint: Checkpoint, dtype: torch.dtype, device_map: DeviceMap, output: bool
) -> tuple[Any, list[torch.Tensor]]:
    def needed(name: str) -> bool:
        return not _SKIPPED.match(name) and (output or not _OUTPUT.fullmatch(name))

    config = read_config(checkpoint)
    if getattr(config, "quantization_config", None):
        raise CheckpointError(
            f"{checkpoint} has a quantization_config, which jevref does not implement. "
            "Use the unquantised release."
        )
    places = device_map and devices_for(
        text_model_outline(config.get_text_config()), device_map, dtype
    )
    tensors = _read_shards(checkpoint, dtype, needed, partial(device_of, places or {}))

    matrices = [tensors.pop(name) for name in list(tensors) if _OUTPUT.fullmatch(name)]
    embedding = next((name for name in tensors if name.endswith(_EMBEDDING)), _EMBEDDING)
    prefix = embedding.removesuffix(_EMBEDDING)
    tied = any(getattr(c, "tie_word_embeddings", False) for c in (config, config.get_text_config()))
    require_match(
        checkpoint,
        missing=["lm_head.weight"] * (output and not matrices and not tied),
        unused=[name for name in tensors if not name.startswith(prefix)],
    )
    bare = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    return model_from_tensors(
        config.get_text_config(), bare, dtype, checkpoint, places or None
    ), matrices


def _read_shards(
    checkpoint: Checkpoint,
    dtype: torch.dtype,
    needed: Callable[[str], bool],
    device_of: Callable[[str], Any] = lambda _: "cpu",
) -> dict[str, torch.Tensor]:
    """Shards that hold nothing that is needed are neither fetched nor read."""
    files = [_SINGLE]
    if checkpoint.has(_INDEX) and not checkpoint.has(_SINGLE):
        shards = checkpoint.json(_INDEX).get("weight_map", {})
        files = sorted({file for name, file in shards.items() if needed(name)})
    checkpoint.fetch(*files)
    return {
        name: tensor
        for file in files
        for name, tensor in read_for(dtype, checkpoint, file, needed, device_of).items()
    }
