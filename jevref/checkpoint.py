"""A model's files, in a folder or on the Hugging Face Hub. Read only, and fetched on demand."""

import hashlib
import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from jevref import hub
from jevref.catalogue import aliases
from jevref.errors import CheckpointError, reading

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_TENSOR_SUFFIXES = (".safetensors", ".pt", ".bin", ".npz")
_SAMPLES, _SAMPLE_BYTES = 64, 2**15


@dataclass(frozen=True)
class Checkpoint:
    name: str  # a hub id or a path, as messages should give it
    root: Path  # the folder, or the hub cache's snapshot of the repository
    subfolder: str = ""
    revision: str | None = None  # a commit; None for a folder
    listing: frozenset[str] | None = None  # the repository's files; None for a folder
    base: str | None = None  # the caller's own base model, in place of the one that it names

    @classmethod
    def open(
        cls, model: str | os.PathLike[str], revision: str | None = None, subfolder: str = ""
    ) -> "Checkpoint":
        """Find a folder, an alias or a hub id, in that order. An id may end in `@revision`."""
        name = os.fspath(model)
        folder = Path(name).expanduser()
        if name and folder.is_dir():
            if revision:
                raise CheckpointError(f"{name} is a folder and has no revisions. Leave that out.")
            checkpoint = cls(name, folder.absolute())
        elif folder.is_file():
            raise CheckpointError(f"{name} is a file. Give the folder that holds the whole model.")
        else:
            checkpoint = cls._on_hub(name, revision)
        return checkpoint.inside(subfolder) if subfolder else checkpoint

    @classmethod
    def _on_hub(cls, name: str, revision: str | None, prefer_cached: bool = False) -> "Checkpoint":
        repository, _, pinned = name.partition("@")
        if published := aliases().get(repository):
            repository, pinned = published.repository, pinned or published.revision
        if not _HUB_ID.fullmatch(repository):
            raise CheckpointError(
                f"{name!r} is not a folder, a hub id (owner/name) or an alias. "
                "`jevref models` lists the aliases."
            )
        snapshot, files = hub.list_files(repository, revision or pinned or None, prefer_cached)
        return cls(repository, snapshot, revision=snapshot.name, listing=frozenset(files))

    def __str__(self) -> str:
        return f"{self.name.rstrip('/')}/{self.subfolder}" if self.subfolder else self.name

    @property
    def label(self) -> str:
        """The hub id, or a folder's own name: what can be published without giving a path away."""
        return self.name if self.revision else self.root.resolve().name

    def fingerprint(self) -> str | None:
        """Tells apart folders of the same name, from samples of their tensor files.

        None on the hub, where the revision does that.
        """
        if self.revision:
            return None
        digest = hashlib.sha256()
        for path in sorted(self.root.rglob("*")):
            if path.suffix in _TENSOR_SUFFIXES and path.is_file():
                size = path.stat().st_size
                with path.open("rb") as file:
                    for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                        file.seek(start)
                        digest.update(file.read(_SAMPLE_BYTES))
        return digest.hexdigest()

    @property
    def folder(self) -> Path:
        """Where the files are once they have been fetched."""
        return self.root / self.subfolder

    def inside(self, subfolder: str) -> "Checkpoint":
        inner = replace(self, subfolder=self._from_root(subfolder))
        if not inner.names():
            raise CheckpointError(f"{self} has no folder {subfolder!r}, or it is empty.")
        return inner

    def base_model(self, name: str, revision: str | None) -> "Checkpoint":
        """The model that an adapter builds on: a folder inside this one, or else a hub id."""
        if self.base is not None:
            return Checkpoint.open(self.base)
        if name in self.names():
            return self.inside(name)
        if self.listing is None and Path(name).is_dir():  # trained on this machine
            return Checkpoint.open(name)
        # A base that is not pinned stays at the commit that was first fetched.
        return self._on_hub(name, revision, prefer_cached=True)

    def names(self) -> set[str]:
        """The files and folders at the top level."""
        if self.listing is None:
            return {path.name for path in self.folder.glob("*")}
        prefix = f"{self.subfolder}/" if self.subfolder else ""
        below = (file.removeprefix(prefix) for file in self.listing if file.startswith(prefix))
        return {file.partition("/")[0] for file in below}

    def has(self, file: str) -> bool:
        if self.listing is None:
            return (self.folder / file).is_file()
        return self._from_root(file) in self.listing

    def fetch(self, *files: str) -> None:
        """Make sure that all of these files are in `folder`."""
        paths = [self._from_root(file) for file in files]
        for file in files:
            if not self.has(file):
                raise CheckpointError(
                    f"{self} has no {file}. If it is incomplete, download or copy it again."
                )
        if self.revision and (absent := [p for p in paths if not (self.root / p).is_file()]):
            hub.download(self.name, self.revision, absent)

    def path(self, file: str) -> Path:
        self.fetch(file)
        return self.folder / file

    def json(self, file: str) -> dict[str, Any]:
        return read_object(self.path(file))

    def _from_root(self, file: str) -> str:
        path = PurePosixPath(self.subfolder, file)
        if path.is_absolute() or ".." in path.parts:
            raise CheckpointError(f"{file!r} lies outside {self}. Name a path inside it.")
        return str(path)


def read_object(path: Path) -> dict[str, Any]:
    with reading(path):
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} does not hold a JSON object. Download it again.")
    return content
