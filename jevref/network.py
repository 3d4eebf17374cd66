"""The torch side of a family: what its `network.load` is given, and what it gives back."""

from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import nn

from jevref.errors import CheckpointError, first_line
from jevref.packing import Layout
from jevref.settings import Settings
from jevref.tokenizer import Tokenizer

Tensors: TypeAlias = dict[str, torch.Tensor]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Network(nn.Module):
    """A torso and a head. `forward` takes the tensors of `jevref.packing.network_inputs`.

    It returns `logits` [rows, widest] in fp32, before any temperature, and any other outputs
    that the family's answer reads. A row with fewer options than the widest ends in padding.
    """

    layout: Layout
    architecture: str  # the torso's `model_type`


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
class Loaded:
    network: Network
    tokenizer: Tokenizer
    settings: Settings
