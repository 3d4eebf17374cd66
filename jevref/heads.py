"""Heads that several families share, and the networks that join them to a torso."""

import torch
from torch import Tensor, nn

from jevref.network import Network, Tensors
from jevref.torsos import Torso


class PointerHead(nn.Module):
    """Scores each option by how well its key matches the question's query."""

    def __init__(self, width: int, pointer_width: int, normed: bool = False) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width) if normed else nn.Identity()
        self.q = nn.Linear(width, pointer_width)
        self.k = nn.Linear(width, pointer_width)

    def forward(self, question: Tensor, options: Tensor) -> Tensor:
        """[rows, 1, width] and [rows, options, width] to [rows, options]."""
        query, keys = self.q(self.norm(question)), self.k(self.norm(options))
        return (keys * query).sum(-1) * self.q.out_features**-0.5


class LabelHead(nn.Module):
    """The few rows of an output matrix that are ever read, in fp32."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, soft_cap: float | None = None
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().float())
        self.bias = None if bias is None else nn.Parameter(bias.detach().float())
        self.soft_cap = soft_cap

    def forward(self, hidden: Tensor) -> Tensor:
        """[..., width] to [..., labels]."""
        if not self.soft_cap:
            return nn.functional.linear(hidden.float(), self.weight, self.bias)
        capped = self.soft_cap * torch.tanh(
            nn.functional.linear(hidden.float(), self.weight) / self.soft_cap
        )
        return capped if self.bias is None else capped + self.bias


class HeadOnTorso(Network):
    def __init__(self, torso: Torso, head: nn.Module) -> None:
        super().__init__()
        self.torso, self.head = torso, head
        self.layout = torso.layout


class PointerNetwork(HeadOnTorso):
    """For rows that read one token as `question`, and one per option as `options`."""

    def forward(self, inputs: Tensors) -> Tensors:
        hidden = self.torso(inputs).float()  # [reads, width]
        return {"logits": self.head(hidden[inputs["question"]], hidden[inputs["options"]])}


class LabelNetwork(HeadOnTorso):
    """For rows that read one token as `last`, and name the head's rows as `labels`."""

    def forward(self, inputs: Tensors) -> Tensors:
        return pick_labels(self.head(self.torso(inputs)), inputs)


def pick_labels(logits: Tensor, inputs: Tensors) -> Tensors:
    """From [reads, all labels] to [rows, options]."""
    return {"logits": logits[inputs["last"][:, 0]].gather(1, inputs["labels"])}
