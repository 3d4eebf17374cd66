"""From rows to a network's inputs: a packed forest, or a padded batch for the plain path."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jevref.images.inputs import image_inputs
from jevref.plan import Arrays, Row

PASS_TOKENS = 1024  # matrix products gain nothing from more, and the rest falls out of the cache
PASS_ROWS = 256
BLOCK_QUERIES = 128  # attention holds scores for this many queries at a time
PASS_OVERHEAD = 32  # starting a pass costs about as much as running this many tokens

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    """How a network takes its rows."""

    packed: bool
    # Every layer is causal, so that rows can fork at any token.
    causal: bool
    # What the plain path pads with. None batches only rows of equal length.
    pad_id: int | None = None
    # The torso's width, if it takes the inputs for images in every pass, and 0 otherwise.
    image_width: int = 0


def split_into_passes(
    rows: Sequence[Row], layout: Layout, budget: int = PASS_TOKENS
) -> Iterator[list[int]]:
    """Group rows, by index, into passes of about `budget` tokens that waste little work."""
    if layout.packed:
        order = sorted(range(len(rows)), key=lambda index: _sort_key(rows[index]))
    else:
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    members: list[int] = []
    tokens = 0
    for index in order:
        row = rows[index]
        if members:
            last = rows[members[-1]]
            if layout.packed:
                shared = _shared_length(last, row, layout.causal)
                tokens += len(row) - shared
                # A state may take much more in branches before it is read a second time.
                on_one_state = shared > 2 * PASS_OVERHEAD
                fits = tokens <= (2 * max(budget, shared) if on_one_state else budget)
            else:
                padding = len(members) * (len(row) - len(last))
                allowed = 0 if layout.pad_id is None else PASS_OVERHEAD
                fits = padding <= allowed and (len(members) + 1) * len(row) <= budget
            if not fits or len(members) == PASS_ROWS:
                yield members
                members = []
        if not members:
            tokens = len(row)
        members.append(index)
    if members:
        yield members


def tokens_to_read(rows: Sequence[Row], layout: Layout) -> int:
    """How many tokens the rows have, with any that they share counted once."""
    ordered = sorted(rows, key=_sort_key) if layout.packed else []
    return sum(map(len, rows)) - sum(
        _shared_length(*pair, layout.causal) for pair in pairwise(ordered)
    )


def network_inputs(rows: Sequence[Row], layout: Layout) -> Arrays:
    """The inputs for one pass. Rows keep their order; neighbours share their common prefix.

    docs/export.md lists the arrays: they are the inputs of an exported graph too.
    """
    inputs, paths = _pack(rows, layout.causal) if layout.packed else _pad(rows, layout.pad_id or 0)
    encoded = (image.features for row in rows for _, image in row.images)
    if width := next((one.shape[1] for one in encoded if one is not None), layout.image_width):
        inputs |= image_inputs(rows, paths, inputs["input_ids"].shape, width)
    pairs = list(zip(rows, paths, strict=True))
    points = {name: [path[list(row.reads[name])] for row, path in pairs] for name in rows[0].reads}
    runs = {
        name: [[path[span.start : span.stop] for span in row.spans[name]] for row, path in pairs]
        for name in rows[0].spans
    }
    is_read = np.zeros(inputs["input_ids"].size, dtype=bool)
    for tokens in chain(*points.values(), *chain(*runs.values())):
        is_read[tokens] = True
    if points or runs:
        inputs["reads"] = np.flatnonzero(is_read)
        if layout.packed:
            inputs["read_blocks"] = _blocks_of_reads(inputs["blocks"], inputs["reads"])
    among_reads = is_read.cumsum() - 1

    for name, lines in points.items():
        inputs[name], inputs[f"{name}_mask"] = stack([among_reads[line] for line in lines])
    for name, spans in runs.items():
        sizes, inputs[f"{name}_mask"] = stack([[len(span) for span in line] for line in spans])
        inputs[f"{name}_bounds"] = np.concatenate([[0], sizes.cumsum()])
        inputs[name] = among_reads[np.concatenate([np.zeros(0, np.int64), *chain(*spans)])]
    for name in rows[0].values:
        inputs[name], inputs[f"{name}_mask"] = stack([row.values[name] for row in rows])
    return inputs


def path_starts(rows: Sequence[Row]) -> list[int]:
    """Where each row's tokens start in the input `paths`."""
    return list(accumulate(map(len, rows[:-1]), initial=0))


def _shared_length(first: Row, second: Row, causal: bool) -> int:
    """How many leading tokens have the same hidden states in both rows."""
    whole = 0
    for ours, theirs in zip(first.segments, second.segments, strict=False):
        if ours is not theirs and ours != theirs:
            break
        whole += 1
    shared = sum(map(len, first.segments[:whole]))
    if causal:
        rests = Row(first.segments[whole:]).ids, Row(second.segments[whole:]).ids
        for our_id, their_id in zip(*rests, strict=False):
            if our_id != their_id:
                break
            shared += 1
    unlike = set(first.image_keys) ^ set(second.image_keys)
    if unlike and (start := min(unlike)[0]) < shared:
        return start if causal else 0
    return shared


def _sort_key(row: Row) -> tuple[Any, ...]:
    return row.image_keys, row.segments


def _pack(rows: Sequence[Row], causal: bool) -> tuple[Arrays, list[Indices]]:
    """Lay out every token once. Also returns, per row, where its tokens lie in the pack."""
    ids: list[int] = []
    positions: list[Indices] = []
    paths: list[Indices] = []
    blocks: list[tuple[int, int, int, int]] = []
    for index, (row, path_start) in enumerate(zip(rows, path_starts(rows), strict=True)):
        shared = _shared_length(rows[index - 1], row, causal) if index else 0
        own = np.arange(shared, len(row))
        shift = len(ids) - shared  # from a position in this row to an index in the pack
        paths.append(np.concatenate([paths[-1][:shared], own + shift]) if index else own)
        ends = [len(row)] if causal else accumulate(map(len, row.segments))
        for start, end in pairwise([shared, *(end for end in ends if end > shared)]):
            # Blocks end at fixed positions, so a token's keys do not depend on where rows fork.
            multiples = range(start - start % BLOCK_QUERIES + BLOCK_QUERIES, end, BLOCK_QUERIES)
            for first, stop in pairwise([start, *multiples, end]):
                blocks.append((first + shift, stop + shift, path_start, end))
        ids += row.ids[shared:]
        positions.append(own)
    inputs: Arrays = {
        "input_ids": np.array([ids], dtype=np.int64),
        "positions": np.concatenate(positions),
        "token_rows": np.repeat(np.arange(len(rows)), [len(own) for own in positions]),
        "paths": np.concatenate(paths),
        "blocks": np.array(blocks, dtype=np.int64),
        "previous": np.full(len(ids), -1),
    }
    for path in paths:
        inputs["previous"][path[1:]] = path[:-1]
    inputs["runs"] = runs_of(inputs["previous"])
    return inputs, paths


def runs_of(previous: Indices, cuts: Sequence[int] = ()) -> Indices:
    """Cut the pack at `cuts` and at every fork, as (first token, end, the run it goes on from).

    That last counts from 1, and is 0 for the start of a row.
    """
    jumps = np.flatnonzero(previous != np.arange(len(previous)) - 1)
    starts = np.array(
        sorted({0, *cuts, *jumps.tolist(), *(previous[jumps] + 1).tolist()}), np.int64
    )
    ends = np.append(starts[1:], len(previous))
    return np.column_stack([starts, ends, starts.searchsorted(previous[starts], side="right")])


def _blocks_of_reads(blocks: Indices, reads: Indices) -> Indices:
    """The blocks that hold a token that is read, with their queries counted among the reads."""
    blocks = np.column_stack([reads.searchsorted(blocks[:, :2]), blocks[:, 2:]])
    return blocks[blocks[:, 0] < blocks[:, 1]]


def _pad(rows: Sequence[Row], pad_id: int) -> tuple[Arrays, list[Indices]]:
    """Pad on the right. Also returns, per row, where its tokens lie in the flattened batch."""
    ids, mask = stack([row.ids for row in rows], pad_id)
    paths = list(np.arange(ids.size).reshape(ids.shape))
    sizes = [[len(segment) for segment in row.segments] for row in rows]
    segment_ends, _ = stack([np.repeat(np.cumsum(line), line) for line in sizes], fill=1)
    inputs = {
        "input_ids": ids,
        "attention_mask": mask.astype(np.int64),
        "segment_ends": segment_ends,
    }
    return inputs, paths


def stack(
    lines: Sequence[Sequence[int] | Indices], fill: int = 0
) -> tuple[Indices, NDArray[np.bool_]]:
    """Lines of any length as one array, and where it holds them."""
    lengths = np.array([len(line) for line in lines])
    mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    stacked = np.full(mask.shape, fill, dtype=np.int64)
    stacked[mask] = np.concatenate(lines)
    return stacked, mask


def window_of(config: Mapping[str, Any]) -> int | None:
    """The longest row in which a torso's sliding window hides nothing, if it has one."""
    if "sliding_attention" not in (config.get("layer_types") or ["sliding_attention"]):
        return None
    if both_ways := config.get("local_attention"):
        return int(both_ways) // 2 + 1
    return config.get("sliding_window")
