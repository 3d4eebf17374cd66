from collections.abc import Sequence

import torch
from torch import Tensor, nn


class BekkoHeads(nn.Module):
    """One linear score for each type of question."""

    def __init__(self, width: int, tasks: Sequence[str]) -> None:
        super().__init__()
        self.heads = nn.ModuleDict({task: nn.Linear(width, 1) for task in tasks})

    def forward(self, candidates: Tensor, task: Tensor) -> Tensor:
        """Mean states [rows, width] and indices into the tasks [rows, 1], to [rows, 1]."""
        return self.of_every_task(candidates).gather(1, task)

    def of_every_task(self, candidates: Tensor) -> Tensor:
        return torch.cat([head(candidates) for head in self.heads.values()], dim=1)
