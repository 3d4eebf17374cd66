"""`jevref.json`: what makes a folder an export. docs/export.md describes the format."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, validated
from jevref.packing import Layout

MANIFEST_FILE = "jevref.json"
TOKENIZER_FILE = "tokenizer.json"
FORMAT_VERSION = 1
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


class Graph(_Record):
    file: str
    weights: str
    recipe: dict[str, Any] = {}
    status: Literal["passed", "unverified"] = "unverified"
    gate: dict[str, Any] | None = None

    @property
    def files(self) -> tuple[str, str]:
        return self.file, self.weights


class Manifest(_Record):
    format_version: int = FORMAT_VERSION
    family: str
    torso: str
    source: Source
    versions: dict[str, str]
    settings: dict[str, Any]
    layout: Layout
    window: int | None = None
    graphs: dict[str, Graph]
    sha256: dict[str, str] = {}

    @classmethod
    def read(cls, export: Checkpoint) -> "Manifest":
        content = export.json(MANIFEST_FILE)
        if (version := content.get("format_version")) != FORMAT_VERSION:
            raise CheckpointError(
                f"{export} has format_version {version!r}, and this jevref reads {FORMAT_VERSION}. "
                "Upgrade jevref, or export the model again."
            )
        return validated(cls, content, f"{export}/{MANIFEST_FILE}")

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def files(self, precisions: Iterable[str]) -> list[str]:
        """The files that those graphs need in order to answer."""
        return [TOKENIZER_FILE, *(file for name in precisions for file in self.graphs[name].files)]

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
