"""A plan: the tokens that a request needs run, and where the head reads them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Tokens: TypeAlias = tuple[int, ...]
Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(eq=False)
class Image:
    """An image as a vision tower takes it. All the rows of a request share this one object."""

    inputs: Arrays
    grid: tuple[int, ...]  # of its tokens: height and width
    digest: bytes
    # The tower's output [tokens, width], once a backend has encoded it.
    features: NDArray[Any] | None = None

    @property
    def tokens(self) -> int:
        return self.grid[0] * self.grid[1]


class Placed(NamedTuple):
    start: int  # the position of its first token
    image: Image


@dataclass(frozen=True)
class Row:
    """One path through the forest of segments, from a root to a leaf.

    A segment sees its ancestors and itself. Rows that begin with the same segments share them.
    Under a causal torso they share any common prefix, wherever the segments happen to end, and
    the first of several segments is taken for the state, which torch keeps for later requests.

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
    # Different images have the same tokens, so only this tells their rows apart.
    images: tuple[Placed, ...] = field(default=(), compare=False)

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    @property
    def ids(self) -> list[int]:
        return list(chain.from_iterable(self.segments))

    @property
    def image_keys(self) -> tuple[tuple[int, bytes], ...]:
        return tuple((start, image.digest) for start, image in self.images)


class RowBuilder:
    """Joins pieces into a row's last segment, and says where each one lands in the row."""

    def __init__(self, state: Tokens = (), first_piece: Sequence[int] = ()) -> None:
        self.state = state
        self.ids = list(first_piece)

    def __len__(self) -> int:
        return len(self.state) + len(self.ids)

    def add(self, piece: Sequence[int]) -> range:
        self.ids += piece
        return range(len(self) - len(piece), len(self))

    def build(
        self,
        reads: Mapping[str, Sequence[int]] | None = None,
        spans: Mapping[str, Sequence[range]] | None = None,
        values: Mapping[str, Sequence[int]] | None = None,
        images: tuple[Placed, ...] = (),
    ) -> Row:
        segments = (self.state, tuple(self.ids)) if self.state else (tuple(self.ids),)
        return Row(segments, reads or {}, spans or {}, values or {}, images)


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
