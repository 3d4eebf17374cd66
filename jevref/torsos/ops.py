"""The operations that packed torsos share. Under export, each becomes one fused node.

Activations are [1, tokens, width] throughout, with the heads side by side in the last axis.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from jevref.network import Tensors
from jevref.torsos.past import Past

# The exporter turns these operators into loops.
BLOCK_ATTENTION = "jevref::BlockAttention"
SPAN_MEAN = "jevref::SpanMean"
UNLIMITED = 2**30


@dataclass(frozen=True)
class Reach:
    """How many positions back and forward a token sees, within its segment and its ancestors."""

    behind: int = UNLIMITED
    ahead: int = UNLIMITED
    # [queries]: how many more each one sees ahead. It is not exported.
    further: Tensor | None = field(default=None, compare=False)

    @classmethod
    def causal(cls, window: int | None) -> "Reach":
        """A window counts the token itself."""
        return cls(behind=window - 1 if window else UNLIMITED, ahead=0)


CAUSAL = Reach.causal(None)


@dataclass(frozen=True)
class Queries:
    """The tokens that a layer computes: all of a pack, or only those that the head reads.

    `paths` holds each row's tokens in order, as indices into the pack, one row after another.
    A line of `blocks` is (first query, end of queries, start of path, keys): these queries lie
    in one segment, and may see that many keys from that start. So a key's position is its
    place in the path, and nothing is ever scored against another branch.
    """

    blocks: Tensor  # [blocks, 4]
    paths: Tensor  # [sum of the rows' lengths]
    positions: Tensor  # [queries]
    indices: Tensor | None  # [queries] into the pack; None for all of it
    past: Past

    @classmethod
    def everywhere(cls, inputs: Tensors) -> "Queries":
        return cls(inputs["blocks"], inputs["paths"], inputs["positions"], None, Past.of(inputs))

    @classmethod
    def at_reads(cls, inputs: Tensors) -> "Queries":
        reads = inputs["reads"]
        positions = inputs["positions"].index_select(0, reads)
        return cls(inputs["read_blocks"], inputs["paths"], positions, reads, Past.of(inputs))

    @classmethod
    def per_layer(cls, inputs: Tensors, layers: int, every_token: bool = False) -> list["Queries"]:
        """Nothing attends to a last layer's output, so it is needed only where it is read."""
        last = cls.everywhere(inputs) if every_token else cls.at_reads(inputs)
        return [cls.everywhere(inputs)] * (layers - 1) + [last]

    def with_past(self, module: Any, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of all the tokens in `paths`, from those that `module` computed."""
        return self.past.tokens((module, "key"), key), self.past.tokens((module, "value"), value)

    def select(self, tokens: Tensor) -> Tensor:
        return tokens if self.indices is None else tokens.index_select(1, self.indices)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Queries,
    reach: Reach,
    head_size: int,
    scale: float | None = None,
) -> Tensor:
    """Attention of `queries` over a pack, block by block. Keys may have fewer heads."""
    scale = scale or head_size**-0.5
    if torch.compiler.is_exporting():
        return torch.onnx.ops.symbolic(
            BLOCK_ATTENTION,
            (query, key, value, queries.blocks, queries.paths, queries.positions),
            {
                "q_num_heads": query.shape[-1] // head_size,
                "kv_num_heads": key.shape[-1] // head_size,
                "scale": scale,
                "behind": reach.behind,
                "ahead": reach.ahead,
            },
            dtype=query.dtype,
            shape=query.shape,
            version=1,
        )

    def by_head(tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (-1, head_size)).transpose(1, 2)  # [1, heads, tokens, size]

    def take(tokens: Tensor, indices: Tensor) -> Tensor:
        lowest, count = int(indices[0]), len(indices)
        if indices[-1] == lowest + count - 1:  # a path ascends, so these are side by side
            return tokens[:, lowest : lowest + count]
        return tokens[0].index_select(0, indices)[None]

    positions = queries.positions.tolist()
    attended = []
    for first, end, path, keys in _joined_blocks(queries, positions, reach):
        lowest, highest = positions[first], positions[end - 1]
        ahead = (
            reach.ahead if reach.further is None else reach.ahead + reach.further[first:end, None]
        )
        farthest = highest + (ahead if isinstance(ahead, int) else int(ahead[-1]))
        start, stop = max(lowest - reach.behind, 0), min(farthest + 1, keys)
        triangle = reach == CAUSAL and end - first == stop
        mask = None
        if not triangle and (start < highest - reach.behind or stop > lowest + reach.ahead + 1):
            at = queries.positions[first:end, None]
            key_at = torch.arange(start, stop, device=at.device)
            mask = key_at <= at + ahead  # [queries, keys]
            if reach.behind < UNLIMITED:
                mask &= key_at >= at - reach.behind
        seen = queries.paths[path + start : path + stop]
        block = functional.scaled_dot_product_attention(
            by_head(query[:, first:end]),
            by_head(take(key, seen)),
            by_head(take(value, seen)),
            attn_mask=mask,
            is_causal=triangle,
            scale=scale,
            enable_gqa=key.shape[-1] != query.shape[-1],
        )
        attended.append(block.transpose(1, 2))
    return torch.cat(attended, dim=1).flatten(2)


def _joined_blocks(queries: Queries, positions: list[int], reach: Reach) -> list[list[int]]:
    """A segment's blocks as one, where that needs no mask: torch's kernel tiles by itself."""
    joined: list[list[int]] = []
    for first, end, *segment in queries.blocks.tolist():
        if joined and joined[-1][2:] == segment:
            from_the_start = positions[end - 1] == end - 1 - joined[-1][0]
            if reach == Reach() or (reach == CAUSAL and from_the_start):
                joined[-1][1] = end
                continue
        joined.append([first, end, *segment])
    return joined


@dataclass(frozen=True)
class Rotary:
    """The rotary angles of a pack, for heads that are split into halves."""

    cos: Tensor  # [1, tokens, rotated width / 2]
    sin: Tensor

    @classmethod
    def of(cls, embedding: Any, *arguments: Any) -> "Rotary":
        """Ask a transformers rotary embedding, which gives each angle twice."""
        cos, sin = embedding(*arguments)
        half = cos.shape[-1] // 2
        return cls(cos[..., :half].contiguous(), sin[..., :half].contiguous())

    @classmethod
    def by_layer_type(cls, model: Any, hidden: Tensor, inputs: Tensors) -> dict[str, "Rotary"]:
        kinds, positions = sorted(set(model.config.layer_types)), inputs["positions"][None]
        return {kind: cls.of(model.rotary_emb, hidden, positions, kind) for kind in kinds}

    def at(self, queries: Queries) -> "Rotary":
        return Rotary(queries.select(self.cos), queries.select(self.sin))

    def __call__(self, tokens: Tensor, head_size: int) -> Tensor:
        half = self.cos.shape[-1]
        if torch.compiler.is_exporting():
            heads = tokens.shape[-1] // head_size
            return torch.onnx.ops.rotary_embedding(
                tokens, self.cos, self.sin, num_heads=heads, rotary_embedding_dim=2 * half
            )
        cos, sin = self.cos[:, :, None], self.sin[:, :, None]
        sizes = [half, half, head_size - 2 * half]
        low, high, unturned = tokens.unflatten(-1, (-1, head_size)).split(sizes, dim=-1)
        turned = [(low * cos).addcmul_(high, sin, value=-1), (high * cos).addcmul_(low, sin)]
        return torch.cat([*turned, unturned], dim=-1).flatten(2)


def rms_norm(tokens: Tensor, weight: Tensor, eps: float) -> Tensor:
    """RMS norm over each run of `len(weight)` channels: the whole width, or one head."""
    size, width = weight.shape[0], tokens.shape[-1]
    if size == width:
        return functional.rms_norm(tokens, (size,), weight, eps)
    return functional.rms_norm(tokens.reshape(-1, size), (size,), weight, eps).view(1, -1, width)


def of_owners(of_questions: Tensor, owners: Tensor) -> Tensor:
    """From [rows, questions, width] to [rows, options, width], by each option's question."""
    return of_questions.gather(1, owners[..., None].expand(-1, -1, of_questions.shape[2]))


def span_means(table: Tensor, inputs: Tensors, name: str, tokens: Tensor | None = None) -> Tensor:
    """[rows, spans, width]: the mean of `table` [reads, width] over each span called `name`.

    The input `name` lists the reads of all the spans, and `<name>_bounds` cuts that list up.
    `tokens` takes the place of that list for another table. An empty span gives zeros.
    """
    tokens = inputs[name] if tokens is None else tokens
    bounds, shape = inputs[f"{name}_bounds"], (*inputs[f"{name}_mask"].shape, table.shape[1])
    if torch.compiler.is_exporting():
        means = torch.onnx.ops.symbolic(
            SPAN_MEAN,
            (table, tokens, bounds),
            dtype=table.dtype,
            shape=(shape[0] * shape[1], shape[2]),
            version=1,
        )
    else:
        means = functional.embedding_bag(tokens, table, bounds, include_last_offset=True)
    return means.view(shape)
