from torch import Tensor, nn


class CandidateHead(nn.Module):
    """A bilinear match between each option and the query, plus a small MLP on both."""

    def __init__(self, width: int, head_width: int) -> None:
        super().__init__()
        self.candidate_norm = nn.LayerNorm(width)
        self.query_norm = nn.LayerNorm(width)
        self.key = nn.Linear(width, head_width, bias=False)
        self.query = nn.Linear(width, head_width, bias=False)
        self.candidate_mlp = nn.Linear(width, head_width)
        self.query_mlp = nn.Linear(width, head_width, bias=False)
        self.scalar = nn.Linear(head_width, 1, bias=False)

    def forward(self, question: Tensor, options: Tensor) -> Tensor:
        """[rows, 1, width] and [rows, options, width] to [rows, options]."""
        question, options = self.query_norm(question), self.candidate_norm(options)
        match = (self.key(options) * self.query(question)).sum(-1) * self.key.out_features**-0.5
        joint = nn.functional.gelu(self.candidate_mlp(options) + self.query_mlp(question))
        return match + self.scalar(joint)[..., 0]
