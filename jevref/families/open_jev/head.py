import torch
from torch import Tensor, nn


class SpanMatcher(nn.Sequential):
    """Scores an option against its question, from the means of their tokens."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(3 * width, width), nn.GELU(), nn.Linear(width, 1))

    def match(self, question: Tensor, option: Tensor) -> Tensor:
        """Two of [..., width] to [...]."""
        return self(torch.cat([question, option, question * option], dim=-1))[..., 0]
