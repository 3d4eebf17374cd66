"""`jevref.json`: what makes a folder an export. docs/export.md describes the format."""

import hashlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, validated
from jevref.packing import Layout

MANIFEST_FILE = "jevref.json"
TOKENIZER_FILE = "tokenizer.json"
FORMAT_VERSIONS = (1, 2)  # an export has the lowest that can describe it
MAIN_PART, VISION_PART = "model", "vision"
PRECISIONS = ("fp32", "fp16", "q8", "int8", "q4", "q4f16")  # the most exact first
HALF_PRECISIONS = ("fp16", "q4f16")  # these multiply in fp16


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Source(_Record):
    model: str  # a hub id, or a folder's own name without the path to it
    revision: str | None = None
    subfolder: str = ""
    base: str | None = None  # named like `model`, where the caller chose the base
    licence: str | None = None  # the hub's id for it
    fingerprint: str | None = None  # of a folder

    @classmethod
    def of(cls, checkpoint: Checkpoint, **more: Any) -> "Source":
        return cls(
            model=checkpoint.label,
            revision=checkpoint.revision,
            subfolder=checkpoint.subfolder,
            fingerprint=checkpoint.fingerprint(),
            **more,
        )

    def is_same(self, other: "Source") -> bool:
        """Whether both are one repository at one revision, or one folder under any name."""
        if self.fingerprint and other.fingerprint:
            return self.fingerprint == other.fingerprint
        return (self.model, self.revision) == (other.model, other.revision)

    def __str__(self) -> str:
        return f"{self.model}@{self.revision[:12]}" if self.revision else self.model


class Part(_Record):
    file: str
    weights: list[str] = []


class Graph(_Record):
    """One precision: a `file` with its `weights`, or from version 2 on, several `parts`."""

    file: str | None = None
    weights: str | None = None
    parts: dict[str, Part] | None = None
    recipe: dict[str, Any] = {}
    status: Literal["passed", "unverified"] = "unverified"
    gate: dict[str, Any] | None = None

    @property
    def by_part(self) -> dict[str, Part]:
        return self.parts or {MAIN_PART: Part(file=self.file or "", weights=[self.weights or ""])}

    @property
    def files(self) -> list[str]:
        return [file for part in self.by_part.values() for file in (part.file, *part.weights)]


class Web(_Record):
    """Which of its family's published layouts an export has."""

    split: bool = False
    folder: str = ""  # of the tokenizer and the side files
    side_files: list[str] = []


class Manifest(_Record):
    format_version: int = 1
    family: str
    torso: str
    source: Source
    versions: dict[str, str]
    settings: dict[str, Any]
    layout: Layout
    window: int | None = None
    web: Web | None = None
    graphs: dict[str, Graph]
    sha256: dict[str, str] = {}
    # For a folder that has none, with what had to be assumed.
    made_up: bool = Field(default=False, exclude=True)
    notes: list[str] = Field(default=[], exclude=True)

    @classmethod
    def read(cls, export: Checkpoint) -> "Manifest":
        content = export.json(MANIFEST_FILE)
        if (version := content.get("format_version")) not in FORMAT_VERSIONS:
            raise CheckpointError(
                f"{export} has format_version {version!r}, and this jevref reads up to "
                f"{FORMAT_VERSIONS[-1]}. Upgrade jevref, or export the model again."
            )
        return validated(cls, content | {"made_up": False}, f"{export}/{MANIFEST_FILE}")

    def write(self, folder: Path) -> None:
        in_parts = any(graph.parts for graph in self.graphs.values())
        self.format_version = 2 if in_parts else 1
        unused: Any = {"graphs": {"__all__": {"file", "weights"} if in_parts else {"parts"}}}
        unused |= {} if self.layout.image_width else {"layout": {"image_width"}}
        text = self.model_dump_json(indent=2, exclude=unused | ({} if self.web else {"web": True}))
        (folder / MANIFEST_FILE).write_text(text + "\n", encoding="utf-8")

    @property
    def tokenizer_file(self) -> str:
        return str(PurePosixPath(self.web.folder if self.web else "", TOKENIZER_FILE))

    def files(self, precisions: Iterable[str]) -> list[str]:
        """The files that those graphs need in order to answer."""
        graphs = dict.fromkeys(file for name in precisions for file in self.graphs[name].files)
        return [self.tokenizer_file, *(self.web.side_files if self.web else ()), *graphs]

    def choose(self, precision: str | None) -> str:
        """The precision that was asked for if the export has it; by default its most exact."""
        present = [name for name in PRECISIONS if name in self.graphs]
        if present and precision is None:
            return present[0]
        if precision not in present:
            raise CheckpointError(
                f"The export has no {precision or 'usable'} graph; it has "
                f"{', '.join(present) or 'none'}. Make one with `jevref export --precision`."
            )
        return precision


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
