"""Runs a checkpoint's network in torch."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray

from jevref.backends import Backend, Pass, by_row
from jevref.backends.states import Key, Remembered, StateCache
from jevref.network import Network, Tensors
from jevref.packing import network_inputs, path_starts, split_into_passes
from jevref.plan import Arrays, Row
from jevref.torsos.past import PAST, Past, Recording, Resuming


class TorchBackend(Backend):
    def __init__(self, network: Network, state_cache_bytes: int = 0) -> None:
        self.network = network
        self.layout = network.layout
        self.states = StateCache(state_cache_bytes * (self.layout.packed and self.layout.causal))
        # Some transformers modules change their buffers as they run.
        self._lock = threading.Lock()

    def tensors(self, inputs: Arrays) -> Tensors:
        device = self.network.device
        return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}

    def run(self, inputs: Arrays, past: Past | None = None) -> Arrays:
        with self._lock, torch.inference_mode():
            outputs = self.network(self.tensors(inputs) | ({PAST: past} if past else {}))
            return {name: output.cpu().numpy() for name, output in outputs.items()}

    def run_tower(self, inputs: Arrays) -> NDArray[Any]:
        with self._lock, torch.no_grad():
            return self.network.tower(self.tensors(inputs))["features"].cpu().numpy()

    def passes(self, rows: Sequence[Row]) -> Iterator[Pass]:
        keys = [self.states.key_of(row) for row in rows]
        by_state: dict[Key | None, list[int]] = {}
        for index, key in enumerate(keys):
            by_state.setdefault(key, []).append(index)
        unknown = []
        for key, indices in by_state.items():
            if remembered := self.states.get(key):
                for members in self._split(rows, indices):
                    yield members, partial(self._resume, remembered, [rows[i] for i in members])
            else:
                unknown += indices
        for members in self._split(rows, sorted(unknown)):
            some, [key, *others] = [rows[i] for i in members], {keys[i] for i in members}
            if not others and (remembered := self.states.get(key)):  # from the pass before
                yield members, partial(self._resume, remembered, some)
            else:
                yield members, partial(self._record, some, [keys[i] for i in members])

    def _split(self, rows: Sequence[Row], indices: list[int]) -> Iterator[list[int]]:
        for members in split_into_passes([rows[index] for index in indices], self.layout):
            yield [indices[member] for member in members]

    def _resume(self, remembered: Remembered, rows: Sequence[Row]) -> list[Arrays]:
        known = [line for row in rows if (line := remembered.outputs_of(row))]
        if len(known) == len(rows):
            return known
        past = Resuming(remembered.state, len(rows[0].segments[0]))
        return by_row(self.run(network_inputs(rows, self.layout), past), len(rows))

    def _record(self, rows: Sequence[Row], keys: Sequence[Key | None]) -> list[Arrays]:
        inputs = network_inputs(rows, self.layout)
        paths = {
            key: inputs["paths"][start : start + len(row.segments[0])]
            for key, row, start in zip(keys, rows, path_starts(rows), strict=True)
            if key is not None
        }
        if not paths:
            return by_row(self.run(inputs), len(rows))
        reads = [key.reads for key in paths]
        past = Recording(list(paths.values()), reads, self.states.capacity)
        lines = by_row(self.run(inputs, past), len(rows))
        for key, state in zip(paths, past.states, strict=False):  # none if they did not fit
            own = zip(keys, rows, lines, strict=True)
            known = {
                row.segments[1:]: (replace(row, images=()), line)
                for its, row, line in own
                if its == key
            }
            self.states.put(key, Remembered(state, known))
        return lines
