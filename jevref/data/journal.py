"""The rows that a job has answered so far, kept beside its output so that it can resume."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from jevref.data.rows import DataRow, Form
from jevref.errors import JevrefError
from jevref.files import blaming, require_folder

_VERSION_KEY, _VERSION = "jevref_journal", 1


@dataclass(frozen=True)
class Scored:
    """A row, and what became of it."""

    digest: str
    id: Any
    columns: dict[str, Any]
    form: Form
    outcome: dict[str, Any]  # the wire response, or {"error": ...}
    cut: str | None = None

    def to_line(self) -> bytes:
        return json.dumps(vars(self)).encode() + b"\n"


class Journal:
    """A line that names the job, then a line for each row in order."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._start = file, file.tell()
        self.rows = 0

    def skip_answered(self, rows: Iterable[DataRow]) -> Iterator[DataRow]:
        """The rows that are left. From a torn line or a changed row on, all is answered again."""
        remaining, kept, first_left = iter(rows), self._start, []
        for line, row in zip(self._file, remaining, strict=False):
            if not line.endswith(b"\n") or _parsed(line).get("digest") != row.digest:
                first_left = [row]
                break
            kept, self.rows = kept + len(line), self.rows + 1
        self._file.truncate(kept)
        return chain(first_left, remaining)

    def append(self, scored: Scored) -> None:
        self._file.write(scored.to_line())
        self._file.flush()
        self.rows += 1

    def __iter__(self) -> Iterator[Scored]:
        self._file.seek(self._start)
        return (Scored(**json.loads(line)) for line in self._file)


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


@contextmanager
def open_journal(output: Path, job: str) -> Iterator[Journal]:
    """It is removed once the job is done, and after a failure only if it holds no row."""
    require_folder(output)
    path, header = journal_path(output), {_VERSION_KEY: _VERSION, "job": job}
    opening = json.dumps(header).encode() + b"\n"
    with blaming(output), _locked(path), path.open("a+b") as file:
        file.seek(0)
        if not (found := file.readline(len(opening))):
            file.write(opening)
            file.flush()
        elif found != opening:
            raise JevrefError(
                f"{path} holds the unfinished answers of another model, or of other options. "
                "Run that job again to finish it, or delete the file to start anew."
            )
        done = False
        try:
            yield Journal(file)
            done = True
        finally:
            if done or path.stat().st_size <= len(opening):
                file.close()
                path.unlink()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise JevrefError(f"Another job is writing {path}. Wait, or write elsewhere.") from None
    try:
        yield
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):  # a crash can leave zeros in a file
        return {}
