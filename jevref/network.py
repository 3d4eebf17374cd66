"""The torch side of a family: what its `network` module is given, and what it gives back."""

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
S = TypeVar("S", bound=Settings)

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Network(nn.Module):
    """A torso and a head. `forward` takes the tensors of `jevref.packing.network_inputs`.

    It returns `logits` [rows, widest] in fp32, before any temperature, and any other outputs
    that the family's answer reads. A row with fewer options than the widest ends in padding.
    """

    layout: Layout
    # Submodules that an export leaves in fp32 in every precision.
    exact: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    """Where and how a network is to run. Heads stay fp32 whatever the torso's dtype."""

    device: torch.device
    dtype: torch.dtype
    plain: bool

    @property
    def precision(self) -> str:
        return next(name for name, dtype in _DTYPES.items() if dtype == self.dtype)

    @classmethod
    def parse(
        cls, device: str | torch.device | None, dtype: str | torch.dtype | None, plain: bool
    ) -> "Placement":
        try:
            torch.empty(0, device=device or "cpu")
        except Exception as error:  # each kind of device fails in its own way
            raise CheckpointError(
                f"device {device!r} cannot be used: {first_line(error)}. Try 'cpu'."
            ) from error
        for name, known in _DTYPES.items():
            if (dtype or "fp32") in (name, known, str(known).removeprefix("torch.")):
                return cls(torch.device(device or "cpu"), known, plain)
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
