"""A plan: the tokens that a request needs run, and where the head reads them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeAlias

from numpy.typing import NDArray

Tokens: TypeAlias = tuple[int, ...]
Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Row:
    """One path through the forest of segments, from a root to a leaf.

    A segment sees its ancestors and itself. Rows that begin with the same segments share them.
    Under a causal torso they share any common prefix, wherever the segments happen to end.

    Each name in `reads` and `values` reaches the network as an integer input [rows, widest],
    padded with 0, beside a boolean `<name>_mask`. The network gives one line of each output
    per row. For `spans`, see `jevref.torsos.ops.span_means`.
    """

    segments: tuple[Tokens, ...]
    # Positions in this row. The network gets indices into the hidden states that its torso returns.
    reads: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # Runs of positions in this row, of which the head takes the mean.
    spans: Mapping[str, Sequence[range]] = field(default_factory=dict)
    # Numbers that the head takes as they are, such as the question's type.
    values: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    @property
    def ids(self) -> list[int]:
        return list(chain.from_iterable(self.segments))


class RowBuilder:
    """Joins pieces into a row of one segment, and says where each one lands."""

    def __init__(self) -> None:
        self.ids: list[int] = []

    def add(self, piece: Sequence[int]) -> range:
        self.ids += piece
        return range(len(self.ids) - len(piece), len(self.ids))

    def build(
        self,
        reads: Mapping[str, Sequence[int]] | None = None,
        spans: Mapping[str, Sequence[range]] | None = None,
        values: Mapping[str, Sequence[int]] | None = None,
    ) -> Row:
        return Row((tuple(self.ids),), reads or {}, spans or {}, values or {})


@dataclass(frozen=True)
class Usage:
    """Tokens, counted as the family's maker counts them."""

    input_tokens: int
    output_tokens: int = 0


@dataclass(frozen=True)
class Plan:
    rows: Sequence[Row]
    # A sentence for each cut that was made in the user's text.
    cuts: Sequence[str] = ()
    # None counts every row in full.
    usage: Usage | None = None
    # For a second round: makes its plan from the outputs of this one's rows.
    follow_up: "Callable[[Sequence[Arrays]], Plan] | None" = None

    @property
    def tokens(self) -> int:
        return sum(map(len, self.rows))
