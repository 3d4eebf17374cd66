"""Merging a peft LoRA into its base model, one weight at a time and in fp32."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.network import DeviceMap
from jevref.weights.tensors import read_safetensors, require_match
from jevref.weights.text_model import read_text_model

PREFIX = "base_model.model."
# peft options under which the update is not scale * B A. Any others bring tensors of their own,
# and are refused for those.
_UNSUPPORTED = (
    "alora_invocation_tokens",
    "alpha_pattern",
    "arrow_config",
    "fan_in_fan_out",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "rank_pattern",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
)
# The other initialisations change the base weights as well.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")


class Update(NamedTuple):
    """`up @ down` is added to a weight."""

    up: Tensor
    down: Tensor


def merge_lora(
    model: nn.Module, adapter: Checkpoint, output: Tensor | None = None
) -> Update | None:
    """Add the adapter's updates to a base model.

    An adapter may also change the output matrix, if that is given. This update is returned
    rather than merged, since the matrix may be the embeddings too.
    """
    updates, of_output = read_updates(model, adapter, output)
    for name, update in updates.items():
        weight = model.get_parameter(f"{name}.weight").detach()
        up, down = (side.to(weight.device) for side in update)
        weight.copy_(torch.addmm(weight.float(), up, down))
    return of_output


def read_updates(
    model: nn.Module, adapter: Checkpoint, output: Tensor | None = None
) -> tuple[dict[str, Update], Update | None]:
    """The adapter's update to each linear layer of a base model, and to its output matrix."""
    config = adapter.json("adapter_config.json")
    rank, scale = _rank_and_scale(config, adapter)
    tensors = read_safetensors(adapter, "adapter_model.safetensors")
    # What stands before "layers." depends on the class that peft wrapped.
    prefix = next((name.partition("layers.")[0] for name in tensors if "layers." in name), PREFIX)
    missing: list[str] = []
    misshapen: list[str] = []

    def take(name: str, weight: Tensor) -> Update | None:
        keys = [f"{name}.lora_{side}.weight" for side in "AB"]
        if absent := [key for key in keys if key not in tensors]:
            if len(absent) == 1 or _is_target(name, config):
                missing.extend(absent)
            return None
        down, up = (tensors.pop(key).float() for key in keys)
        if (down.shape, up.shape) != ((rank, weight.shape[1]), (weight.shape[0], rank)):
            misshapen.extend(keys)
            return None
        return Update(scale * up, down)

    updates = {
        name: update
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and (update := take(prefix + name, module.weight))
    }
    for name, module in model.named_modules():
        if (
            getattr(module, "v_proj", module) is None
        ):  # Gemma's values may be its keys; vLLM wants both
            for side in "AB":
                tensors.pop(f"{prefix}{name}.v_proj.lora_{side}.weight", None)
    of_output = None if output is None else take(f"{PREFIX}lm_head", output)
    require_match(f"{adapter}/adapter_model.safetensors", missing, tensors, misshapen)
    return updates, of_output


def adapted_model(
    adapter: Checkpoint, base: Checkpoint, dtype: torch.dtype, device_map: DeviceMap = None
) -> Any:
    """The text torso of `base`, with the adapter merged in."""
    adapter.fetch("adapter_config.json", "adapter_model.safetensors")  # before the larger base
    model = read_text_model(base, dtype, device_map)
    merge_lora(model, adapter)
    return model


def _rank_and_scale(config: dict[str, Any], adapter: Checkpoint) -> tuple[int, float]:
    refused = [key for key in _UNSUPPORTED if config.get(key)]
    if config.get("peft_type") != "LORA":
        refused.append("peft_type")
    if config.get("init_lora_weights", True) not in _PLAIN_INITIALISATIONS:
        refused.append("init_lora_weights")
    if refused:
        raise CheckpointError(
            f"The adapter in {adapter} has {refused[0]} = {config.get(refused[0])!r}, which jevref "
            "does not implement. Merge it with peft, and save full weights."
        )
    rank, alpha = config.get("r"), config.get("lora_alpha")
    if not (isinstance(rank, int) and rank > 0 and isinstance(alpha, int | float)):
        raise CheckpointError(f"The adapter in {adapter} needs numbers for r and lora_alpha.")
    return rank, alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _is_target(name: str, config: dict[str, Any]) -> bool:
    """Whether the config says outright that this module is adapted."""
    targets = config.get("target_modules")
    narrowed = config.get("layers_to_transform") is not None or config.get("exclude_modules")
    if narrowed or not isinstance(targets, list):
        return False
    return any(f".{name}".endswith(f".{target}") for target in targets)
