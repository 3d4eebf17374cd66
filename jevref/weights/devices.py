"""Which device each weight of a torso goes to, worked out before any of them is read."""

from collections.abc import Mapping
from typing import Any

import torch

from jevref.errors import CheckpointError
from jevref.network import DeviceMap


def devices_for(outline: Any, device_map: DeviceMap, dtype: torch.dtype) -> dict[str, Any]:
    """From the torso's modules to devices. `outline` is the torso without its weights."""
    given: Any = device_map
    if isinstance(device_map, str):
        from accelerate import infer_auto_device_map
        from accelerate.utils import get_balanced_memory

        sizes = {"dtype": dtype, "no_split_module_classes": list(outline._no_split_modules or ())}
        memory = None
        if device_map != "sequential":
            memory = get_balanced_memory(outline, low_zero=device_map == "balanced_low_0", **sizes)
        given = infer_auto_device_map(outline, memory, **sizes)
    places = {name: one if isinstance(one, int) else str(one) for name, one in given.items()}
    # accelerate would page such weights in for each call, and a LoRA could not be merged into them.
    if "disk" in places.values() or ("cpu" in places.values() and set(places.values()) != {"cpu"}):
        raise CheckpointError(
            "The torso does not fit on the GPUs, or device_map puts part of it on the CPU or the "
            "disk. Set dtype to bf16, add a GPU, or run all of it on the CPU."
        )
    for name in outline.state_dict():
        if not any(f"{name}.".startswith(f"{module}.") or not module for module in places):
            raise CheckpointError(f"device_map has no device for {name}. Add its module.")
    return places


def device_of(places: Mapping[str, Any], tensor: str) -> Any:
    """`tensor` may have a prefix before the torso's names. An output matrix stays on the CPU."""
    if "lm_head" in tensor:
        return "cpu"
    holders = [module for module in places if not module or f".{module}." in f".{tensor}."]
    # The earliest match, or else a layer's own norm would be taken for the torso's last.
    first = min(
        holders,
        key=lambda module: f".{tensor}.".find(f".{module}.") % (len(tensor) + 2),
        default=None,
    )
    return "cpu" if first is None else places[first]
