"""An export's folder is written aside and moved into place, so that a failure costs nothing."""

import math
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from jevref.checkpoint import Checkpoint
from jevref.errors import JevrefError
from jevref.files import blaming
from jevref.manifest import MANIFEST_FILE, Manifest
from jevref_export.card import CARD_FILE


class Destination:
    """A place for an export: absent, empty, or holding an earlier one."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.path = output.expanduser().resolve()
        self.previous: Manifest | None = None
        if (self.path / MANIFEST_FILE).is_file():
            self.previous = Manifest.read(Checkpoint.open(self.path))
        elif self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise JevrefError(f"{output} exists and is not an export. Give a new or empty folder.")
        if Path.cwd().is_relative_to(self.path) or self.path.is_mount():
            raise JevrefError(
                f"{output} is the current folder or a mount point, and cannot be replaced as a "
                "whole. Give a folder inside it."
            )
        self._replaced = (
            {MANIFEST_FILE, CARD_FILE, *self.previous.sha256} if self.previous else set()
        )

    def require_free(self, files: Collection[str]) -> None:
        for file in files:
            if self.holds_users(file):
                raise JevrefError(
                    f"{self.output / file} is not the earlier export's. Move it away."
                )

    def holds_users(self, file: str) -> bool:
        """Whether a file of that name is there, and is not the earlier export's."""
        return file not in self._replaced and (self.path / file).exists()

    def require_space(self, needed: float) -> None:
        nearest = next(folder for folder in self.path.parents if folder.exists())
        if (free := shutil.disk_usage(nearest).free) < needed:
            raise JevrefError(
                f"The disk is too full for {self.output}: the export needs at least "
                f"{math.ceil(needed / 1e6):,} MB, and {free // 10**6:,} MB is free. "
                "Free some space, or write to another disk."
            )

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder on the same disk, which vanishes unless it is published."""
        with blaming(self.output):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".jevref-", dir=self.path.parent) as aside:
                draft = Path(aside, "draft")
                draft.mkdir()
                yield draft

    def publish(self, draft: Path) -> None:
        """Put `draft` in place. Files that the user added to an earlier export are kept."""
        if not self.path.exists():
            draft.rename(self.path)
            return

        def replaced(folder: str, names: list[str]) -> list[str]:
            inside = Path(folder).relative_to(self.path)
            return [name for name in names if (inside / name).as_posix() in self._replaced]

        shutil.copytree(self.path, draft, symlinks=True, ignore=replaced, dirs_exist_ok=True)
        earlier = draft.with_name("earlier")
        try:
            self.path.rename(earlier)
            draft.rename(self.path)
        finally:
            if not self.path.exists():
                earlier.rename(self.path)
