"""Gated LoRAs on the engine. Each question sets the gates anew, so none can be merged."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

TARGETS = (
    "world.net.1",
    "probe.net.1",
    "impulse.net.1",
    "to_z0.net.1",
    "to_p0.net.1",
    "well.net.1",
    "well.net.4",
)
_GATE_WIDTH = 128


class LowRank(nn.Module):
    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.lora_A = nn.Parameter(torch.randn(rank, linear.in_features) / linear.in_features)
        self.lora_B = nn.Parameter(torch.zeros(linear.out_features, rank))


class GatedAdapter(nn.Module):
    """Its tensors have the names of an adapter's file: `<target>.lora_A`, `gate.0.weight`."""

    def __init__(
        self, targets: Mapping[str, nn.Linear], width: int, rank: int, alpha: float
    ) -> None:
        super().__init__()
        self.scale = alpha / rank
        self.gate = nn.Sequential(
            nn.LayerNorm(2 * width),
            nn.Linear(2 * width, _GATE_WIDTH),
            nn.GELU(),
            nn.Linear(_GATE_WIDTH, 1),
        )
        for target, linear in targets.items():
            block, net, index = target.split(".")
            if not hasattr(self, block):
                self.add_module(block, nn.ModuleDict({net: nn.ModuleDict()}))
            self.get_submodule(f"{block}.{net}").add_module(index, LowRank(linear, rank))

    def update(self, target: str, inputs: Tensor) -> Tensor:
        """What the adapter adds to a target's output when its gate is open."""
        down, up = (self.get_parameter(f"{target}.lora_{side}") for side in "AB")
        return self.scale * (inputs @ down.T) @ up.T
