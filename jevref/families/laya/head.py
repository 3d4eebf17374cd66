"""Laya's typed head and act head, under the checkpoint's own names."""

from typing import Any

import torch
from torch import Tensor, nn

from jevref.network import Tensors
from jevref.torsos.ops import Queries, Reach, attend

PADDED_LOGIT = -1e4


class LayaHead(nn.Module):
    def __init__(self, width: int, layers: int, actions: int | None) -> None:
        super().__init__()
        self.type_emb = nn.Embedding(3, width)
        blocks = [
            nn.TransformerEncoderLayer(
                width, max(1, width // 64), 4 * width, dropout=0, batch_first=True, norm_first=True
            )
            for _ in range(layers)
        ]
        self.head: Any = nn.ModuleDict({"layers": nn.ModuleList(blocks)})
        self.scorer = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)
        )
        self.act_head = None
        if actions:
            self.act_head = nn.Sequential(
                nn.Linear(width + 4, 256), nn.GELU(), nn.Linear(256, actions)
            )

    def forward(self, hidden: Tensor, inputs: Tensors) -> Tensors:
        """From every token's hidden state to `logits` [rows, options] and `act_logits`."""
        mix = self._mix_packed if "blocks" in inputs else self._mix_padded
        read = mix(hidden, inputs)  # [reads, width]
        present = inputs["markers_mask"]
        scores = self.scorer(read)[:, 0]
        logits = scores[inputs["markers"]].masked_fill(~present, PADDED_LOGIT)
        if self.act_head is None:
            return {"logits": logits}
        evidence = torch.cat([read[inputs["cls"][:, 0]], _certainty(logits, present)], dim=-1)
        return {"logits": logits, "act_logits": self.act_head(evidence)}

    def _mix_padded(self, hidden: Tensor, inputs: Tensors) -> Tensor:
        hidden = hidden + self.type_emb(inputs["type"])
        for block in self.head.layers:
            hidden = block(hidden, src_key_padding_mask=inputs["attention_mask"] == 0)
        return hidden.flatten(0, 1)[inputs["reads"]]

    def _mix_packed(self, hidden: Tensor, inputs: Tensors) -> Tensor:
        hidden = hidden + self.type_emb(inputs["type"][:, 0][inputs["token_rows"]])
        blocks = self.head.layers
        if not blocks:
            return hidden[0][inputs["reads"]]
        for block, queries in zip(blocks, Queries.per_layer(inputs, len(blocks)), strict=True):
            attention = block.self_attn
            query, key, value = nn.functional.linear(
                block.norm1(hidden), attention.in_proj_weight, attention.in_proj_bias
            ).chunk(3, dim=-1)
            attended = attend(
                queries.select(query), key, value, queries, Reach(), attention.head_dim
            )
            hidden = queries.select(hidden) + attention.out_proj(attended)
            hidden = hidden + block.linear2(block.linear1(block.norm2(hidden)).relu())
        return hidden[0]


def _certainty(logits: Tensor, present: Tensor) -> Tensor:
    """[rows, 4]: the top probability, its margin, the relative entropy and the option count."""
    probabilities = logits.softmax(-1)
    count = present.float().sum(-1).clamp(min=2)
    # The extra 0 is the runner-up of a lone option.
    top, second = nn.functional.pad(probabilities, (0, 1)).topk(2).values.unbind(-1)
    entropy = -(probabilities * probabilities.clamp(min=1e-9).log()).sum(-1)
    return torch.stack([top, top - second, entropy / count.log(), count / 255], dim=-1)
