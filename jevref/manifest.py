"""`jevref.json`: what makes a folder an export. docs/export.md describes the format."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, validated
from jevref.packing import Layout

MANIFEST_FILE = "jevref.json"
TOKENIZER_FILE = "tokenizer.json"
FORMAT_VERSION = 1
PRECISIONS = ("fp32", "int8")  # the most exact first


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Source(_Record):
    model: str  # a hub id, or a folder's own name without the path to it
    revision: str | None = None
    subfolder: str = ""


class Graph(_Record):
    file: str
    weights: str
    recipe: dict[str, Any] = {}
    status: Literal["passed", "unverified"] = "unverified"
    gate: dict[str, Any] | None = None


class Manifest(_Record):
    format_version: int = FORMAT_VERSION
    family: str
    torso: str
    source: Source
    versions: dict[str, str]
    settings: dict[str, Any]
    layout: Layout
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
