"""The torch side of a family: what its `network` module is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import torch
from torch import nn

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, first_line
from jevref.packing import Layout
from jevref.settings import Settings
from jevref.tokenizer import Tokenizer

Tensors: TypeAlias = dict[str, torch.Tensor]
DeviceMap: TypeAlias = str | Mapping[str, str | int | torch.device] | None
S = TypeVar("S", bound=Settings)

_DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Network(nn.Module):
    """A torso and a head. `forward` takes the tensors of `jevref.packing.network_inputs`.

    It returns `logits` [rows, widest] in fp32, before any temperature, and any other outputs
    that the family's answer reads. A row with fewer options than the widest ends in padding.
    """

    layout: Layout
    # Submodules that an export leaves in fp32 in every precision.
    exact: tuple[str, ...] = ()
    # Reads the vision tower, if the checkpoint has one.
    read_tower: Callable[[], nn.Module] | None = None

    @property
    def tower(self) -> nn.Module:
        """It is frozen, and is no submodule: no precision rounds it, and nothing trains it."""
        if "_tower" not in vars(self):
            assert self.read_tower is not None
            vars(self)["_tower"] = self.read_tower().requires_grad_(False)
        return vars(self)["_tower"]

    @property
    def device(self) -> torch.device:
        """Where the inputs go."""
        return next(getattr(self, "head", self).parameters()).device


@dataclass(frozen=True)
class Placement:
    """Where and how a network is to run. Heads stay fp32 whatever the torso's dtype."""

    device: torch.device
    dtype: torch.dtype
    plain: bool
    # accelerate's, for the torso. It names one device unless the torso spans several.
    device_map: DeviceMap = None

    @property
    def precision(self) -> str:
        return next(name for name, dtype in _DTYPES.items() if dtype == self.dtype)

    def move(self, module: nn.Module) -> None:
        """Put on `device` whatever `device_map` has not placed."""
        if getattr(module, "hf_device_map", None):
            return
        for child in module.children():
            self.move(child)
        module._apply(lambda tensor: tensor.to(self.device), recurse=False)

    @classmethod
    def parse(
        cls,
        device: str | torch.device | None,
        dtype: str | torch.dtype | None,
        plain: bool,
        device_map: DeviceMap = None,
    ) -> "Placement":
        if device_map is not None and not (
            isinstance(device_map, Mapping) or device_map in _DEVICE_MAPS
        ):
            raise CheckpointError(
                f"device_map is {device_map!r}. Use one of {', '.join(_DEVICE_MAPS)}, or a mapping "
                "from the torso's modules to devices."
            )
        if device is None and isinstance(device_map, Mapping):  # the head goes with its first part
            device = next((torch.device(one) for one in device_map.values() if one != "disk"), None)
        if device == "auto" or (device is None and isinstance(device_map, str)):
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            torch.empty(0, device=device or "cpu")
        except Exception as error:  # each kind of device fails in its own way
            raise CheckpointError(
                f"device {device!r} cannot be used: {first_line(error)}. Try 'cpu'."
            ) from error
        for name, known in _DTYPES.items():
            if (dtype or "fp32") in (name, known, str(known).removeprefix("torch.")):
                place = torch.device(device or "cpu")
                # Only transformers' own forward has the hooks that carry values between devices.
                spread = device_map is not None
                whole = None if place.type == "cpu" else {"": place}
                return cls(place, known, plain or spread, device_map if spread else whole)
        raise CheckpointError(f"dtype is {dtype!r}. Use one of: {', '.join(_DTYPES)}.")


@dataclass(frozen=True)
class Description(Generic[S]):
    """All that can be known of a checkpoint without its large files."""

    settings: S
    tokenizer: Tokenizer
    config: Any  # the torso's transformers config


class NetworkModule(Protocol):
    """A family's `network` module."""

    def describe(self, checkpoint: Checkpoint) -> Description[Any]:
        """Read the small files, and refuse any variant that is not implemented."""

    def build(
        self, checkpoint: Checkpoint, description: Description[Any], placement: Placement
    ) -> Network:
        """Read the weights."""
