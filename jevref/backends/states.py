"""The states that a causal torso has read lately, so that new questions can go on from them."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from jevref.plan import Arrays, Row, Tokens
from jevref.torsos.past import State

MOST_STATES = 64
FEWEST_TOKENS = 64  # a shorter state is read sooner than another pass is started


class Key(NamedTuple):
    tokens: Tokens
    reads: tuple[int, ...]  # the positions among them that the head reads
    images: tuple[tuple[int, bytes], ...]


@dataclass
class Remembered:
    state: State
    # The rows that were run with it, and their outputs. Going on from the state sums in another
    # order, so without these a repeated request would differ in its last digits.
    rows: dict[tuple[Tokens, ...], tuple[Row, Arrays]] = field(default_factory=dict)

    def outputs_of(self, row: Row) -> Arrays | None:
        known, outputs = self.rows.get(row.segments[1:], (None, None))
        return outputs if known == row else None


class StateCache:
    """Drops the state that was used longest ago, to stay within `capacity` bytes."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Key, Remembered] = OrderedDict()
        self._lock = threading.Lock()

    def key_of(self, row: Row) -> Key | None:
        """A row's state is the first of several segments, with whatever the head reads in it."""
        length = len(row.segments[0])
        if not self.capacity or length < FEWEST_TOKENS or length == len(row):
            return None
        reads = {at for places in row.reads.values() for at in places if at < length}
        for spans in row.spans.values():
            reads.update(at for span in spans for at in range(span.start, min(span.stop, length)))
        return Key(row.segments[0], tuple(sorted(reads)), row.image_keys)

    def get(self, key: Key | None) -> Remembered | None:
        with self._lock:
            if key is None or key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key]

    def put(self, key: Key, remembered: Remembered) -> None:
        with self._lock:
            self._entries[key] = remembered
            while len(self._entries) > MOST_STATES or self.size > self.capacity:
                self._entries.popitem(last=False)

    def turn_off(self) -> None:
        with self._lock:
            self.capacity = 0
            self._entries.clear()

    @property
    def size(self) -> int:
        return sum(entry.state.size for entry in self._entries.values())
