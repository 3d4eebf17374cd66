"""The joint schema head. All of a row's questions and options go through it at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jevref.torsos.ops import of_owners


class Schema(NamedTuple):
    """What the head reads of a batch of rows. Vectors have the torso's width, and are normed."""

    tokens: Tensor  # [rows, length, width]
    tokens_mask: Tensor  # [rows, length]
    last: Tensor  # [rows, 1, width]
    questions: Tensor  # [rows, questions, width]
    questions_mask: Tensor  # [rows, questions]
    types: Tensor  # [rows, questions]
    options: Tensor  # [rows, options, width]
    options_mask: Tensor  # [rows, options]
    lexical: Tensor  # [rows, options, width]: the mean output embedding, not normed
    owners: Tensor  # [rows, options]: each option's question


def _attend(
    attention: nn.MultiheadAttention, query: Tensor, memory: Tensor, mask: Tensor
) -> Tensor:
    """The module's own forward, which would fix the lengths of an export."""
    weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    heads = [
        functional.linear(source, weight, bias)
        .unflatten(-1, (attention.num_heads, -1))
        .transpose(1, 2)
        for source, weight, bias in zip((query, memory, memory), weights, biases, strict=True)
    ]
    seen = mask[:, None, None].expand(-1, 1, query.shape[1], -1)
    attended = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2], seen)
    return attention.out_proj(attended.transpose(1, 2).flatten(2))


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    # The Identity holds the place of training's dropout, so that the names match.
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.GELU(), nn.Identity(), nn.Linear(hidden, outputs)
    )


class EvidenceLayer(nn.Module):
    """Options look at the whole row, and not at each other."""

    def __init__(self, width: int, heads: int, feedforward: int) -> None:
        super().__init__()
        self.query_norm = nn.LayerNorm(width)
        self.memory_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads)
        self.feedforward_norm = nn.LayerNorm(width)
        self.feedforward = _mlp(width, feedforward, width)

    def forward(self, options: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        query = self.query_norm(options)
        options = options + _attend(self.attention, query, self.memory_norm(memory), mask)
        return options + self.feedforward(self.feedforward_norm(options))


class FieldLayer(nn.Module):
    """Fields look at each other, and then at the whole row."""

    def __init__(self, width: int, heads: int, feedforward: int) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.self_attn = nn.MultiheadAttention(width, heads)
        self.multihead_attn = nn.MultiheadAttention(width, heads)
        self.linear1 = nn.Linear(width, feedforward)
        self.linear2 = nn.Linear(feedforward, width)

    def forward(self, fields: Tensor, memory: Tensor, schema: Schema) -> Tensor:
        normed = self.norm1(fields)
        fields = fields + _attend(self.self_attn, normed, normed, schema.questions_mask)
        fields = fields + _attend(
            self.multihead_attn, self.norm2(fields), memory, schema.tokens_mask
        )
        return fields + self.linear2(functional.gelu(self.linear1(self.norm3(fields))))


class JointSchemaHead(nn.Module):
    def __init__(
        self,
        hidden_size: int,
        width: int,
        routing_layers: int,
        layers: int,
        heads: int,
        feedforward: int,
    ) -> None:
        super().__init__()

        def projection() -> nn.Linear:
            return nn.Linear(hidden_size, width, bias=False)

        self.hidden_norm = nn.LayerNorm(hidden_size)
        self.memory_projection = projection()
        self.question_projection = projection()
        self.global_projection = projection()
        self.option_context_projection = projection()
        self.option_lexical_projection = projection()
        self.option_question_projection = projection()
        self.type_embedding = nn.Embedding(3, width)
        sizes = width, heads, feedforward
        self.evidence_layers = nn.ModuleList(EvidenceLayer(*sizes) for _ in range(routing_layers))
        self.layers = nn.ModuleList(FieldLayer(*sizes) for _ in range(layers))
        self.option_summary_norm = nn.LayerNorm(width)
        self.field_norm = nn.LayerNorm(width)
        self.option_norm = nn.LayerNorm(width)
        self.residual_scorer = _mlp(4 * width, width, 1)
        self.prior_logit_scale = nn.Parameter(torch.zeros(()))
        self.joint_logit_scale = nn.Parameter(torch.zeros(()))
        self.residual_gate = nn.Parameter(torch.zeros(()))

    def forward(self, schema: Schema) -> Tensor:
        """Logits [rows, options]."""

        def per_option(of_questions: Tensor) -> Tensor:
            return of_owners(of_questions, schema.owners)

        memory = self.memory_projection(schema.tokens)
        options = (
            self.option_context_projection(schema.options)
            + self.option_lexical_projection(schema.lexical)
            + per_option(self.option_question_projection(schema.questions))
        )
        for layer in self.evidence_layers:
            options = layer(options, memory, schema.tokens_mask)

        fields = self._fields(options, schema)
        for layer in self.layers:
            fields = layer(fields, memory, schema)

        field, option = per_option(self.field_norm(fields)), self.option_norm(options)
        context = per_option(schema.questions) + schema.last
        prior = _scale(self.prior_logit_scale) * _cosine(schema.lexical, context, 1e-12)
        features = torch.cat([field, option, field * option, (field - option).abs()], dim=-1)
        joint = _scale(self.joint_logit_scale) * _cosine(field, option, 1e-8)
        return prior + self.residual_gate.sigmoid() * (
            joint + self.residual_scorer(features)[..., 0]
        )

    def _fields(self, options: Tensor, schema: Schema) -> Tensor:
        """Each question, with a summary of its own options."""
        questions = self.question_projection(schema.questions)
        numbers = torch.arange(questions.shape[1], device=questions.device)
        own = (schema.owners[:, None] == numbers[:, None]) & schema.options_mask[:, None]
        scores = questions @ options.mT * options.shape[-1] ** -0.5  # [rows, questions, options]
        summary = scores.masked_fill(~own, -1e30).softmax(-1) @ options
        return (
            questions
            + self.option_summary_norm(summary)
            + self.global_projection(schema.last)
            + self.type_embedding(schema.types)
        )


def _scale(log_scale: Tensor) -> Tensor:
    return log_scale.clamp(max=math.log(100)).exp()


def _cosine(first: Tensor, second: Tensor, floor: float) -> Tensor:
    return (
        functional.normalize(first, dim=-1, eps=floor)
        * functional.normalize(second, dim=-1, eps=floor)
    ).sum(-1)
