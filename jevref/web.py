"""A family's published layout: the files, side files and signature that browser runtimes expect.

A family states its layouts in `web.py`, which needs no torch, and their networks in `signature.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from jevref.backends import by_row
from jevref.checkpoint import Checkpoint
from jevref.manifest import PRECISIONS
from jevref.packing import Layout, stack
from jevref.plan import Arrays, Row
from jevref.settings import Settings
from jevref.tokenizer import Tokenizer

S = TypeVar("S", bound=Settings)

# In a layout's first side file: every setting that its published keys cannot hold.
EXTRA_KEY = "jevref"
PADDED = Layout(packed=False, causal=False, pad_id=0)

Graphs = Mapping[str, Callable[[Arrays], Arrays]]  # by part
SideFiles = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Published(Generic[S]):
    """What a layout's graphs are run with."""

    settings: S
    tokenizer: Tokenizer
    side: Mapping[str, Any]  # the first side file

    @property
    def ours(self) -> bool:
        return EXTRA_KEY in self.side


@dataclass(frozen=True)
class Origin(Generic[S]):
    """What a layout's side files are written from."""

    checkpoint: Checkpoint
    settings: S
    tokenizer: Tokenizer
    config: dict[str, Any]  # the torso's

    def json(self, file: str) -> dict[str, Any]:
        """One of the source's files, less any path of the machine that trained it."""
        content = self.checkpoint.json(file).items()
        return {
            key: PurePath(one).name if isinstance(one, str) and PurePath(one).is_absolute() else one
            for key, one in content
        }


@dataclass(frozen=True)
class WebLayout:
    # Each graph by part. `{}` takes the precision's suffix; a file without it is always fp32.
    graphs: Mapping[str, str]
    # The names that the first side file may have. It holds the settings.
    side_files: tuple[str, ...]
    # Whether a folder with such a graph is this family's, given that file or else {}.
    detect: Callable[[Checkpoint, Mapping[str, Any]], bool]
    # The settings: `Sourced` where the files have them, and otherwise the published defaults.
    read: Callable[[Checkpoint, str, Tokenizer], dict[str, Any]]
    # The side files. It refuses a checkpoint that the signature cannot carry.
    write: Callable[[Origin[Any]], SideFiles]
    # Each row's line of the outputs, as the family's own network gives it.
    run: Callable[[Sequence[Row], Graphs, Published[Any]], list[Arrays]]
    folder: str = ""
    split: bool = False
    # What follows a graph's name in that of its weights. None keeps them inside it.
    weights_suffix: str | None = "_data"
    q8_suffix: str = "_q8"
    # How rows are grouped into passes.
    layout: Layout = PADDED
    # Where the source keeps its tokenizer_config.json.
    tokenizer_folder: str = ""
    # More keys for the first side file, from the "bytes" and "sha256" of each graph's file.
    about_graphs: Callable[[Mapping[str, Mapping[str, Any]]], dict[str, Any]] | None = None
    # It has a MANIFEST.json, which lists the other files.
    file_list: bool = False

    def files(self, precision: str, q8_suffix: str | None = None) -> dict[str, str]:
        """By part, and within `folder`."""
        suffixes = {name: f"_{name}" for name in PRECISIONS} | {"fp32": ""}
        suffixes["q8"] = q8_suffix or self.q8_suffix
        return {part: file.format(suffixes[precision]) for part, file in self.graphs.items()}


def padded_rows(rows: Sequence[Row], left: bool = False) -> Arrays:
    """`input_ids` and `attention_mask`, padded with 0."""
    step = -1 if left else 1
    ids, mask = stack([row.ids[::step] for row in rows])
    return {"input_ids": ids[:, ::step].copy(), "attention_mask": mask[:, ::step].astype(np.int64)}


def pooling(spans: Sequence[range], length: int) -> NDArray[np.float32]:
    """[spans, length]: times a row's states, it gives the mean over each span."""
    matrix = np.zeros((len(spans), length), np.float32)
    for line, span in zip(matrix, spans, strict=True):
        line[span.start : span.stop] = 1 / max(len(span), 1)
    return matrix


def run_pointer(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    """The signature of Strands and Decision 2.0."""
    positions = {
        "answer_pos": np.array([row.reads["question"][0] for row in rows], np.int64),
        "option_pos": stack([row.reads["options"] for row in rows])[0],
    }
    return by_row({"logits": graphs["model"](padded_rows(rows) | positions)["logits"]}, len(rows))


def shared_temperature(settings: Settings) -> float:
    """For a file with one temperature. Types that have another are kept under the extra key."""
    return settings.temperature["choice"]
