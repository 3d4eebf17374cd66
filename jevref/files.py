"""Reading files of requests, and writing a file so that a failure leaves the old one whole."""

import codecs
import io
import json
import logging
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO, cast

from jevref.errors import JevrefError, RequestError
from jevref.values import MAX_NESTING

logger = logging.getLogger("jevref")

_ENCODINGS = ("cp1252", "cp1251")  # the Windows code pages that a few lines can tell apart
_TELLING_LINES = 64


@dataclass(frozen=True)
class Entry:
    """A request in a file, or the reason why its line cannot be read."""

    number: int  # its line, or its place in a JSON list; from 1
    body: Any = None
    error: RequestError | None = None

    @property
    def id(self) -> Any:
        given = self.body.get("id") if isinstance(self.body, dict) else None
        return self.number if given is None else given


@contextmanager
def read_requests(path: Path, encoding: str | None = None) -> Iterator[Iterator[Entry]]:
    """The entries of a file that holds one request, a list of them, or one on each line.

    The path `-` is standard input. JSON lines are read as they are needed.
    """
    with open_text(path, encoding) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        first = next(lines, None)
        if first is None:
            raise JevrefError(f"{path} is empty. Give a request, or one on each line.")
        if isinstance(_entry(*first).body, dict):
            yield (_entry(number, line) for number, line in chain([first], lines))
        else:
            yield _document_or_lines("\n" * (first[0] - 1) + first[1] + text.read(), path)


def read_json(path: Path) -> Any:
    with open_text(path) as text:
        entry = _entry(1, text.read())
    if entry.error:
        raise JevrefError(f"{path}: {entry.error}")
    return entry.body


def parse_json(text: str) -> Any:
    """Or raise a RequestError."""
    entry = _entry(1, text)
    if entry.error:
        raise entry.error
    return entry.body


def _document_or_lines(text: str, path: Path) -> Iterator[Entry]:
    whole = _entry(1, text)
    if not whole.error:
        bodies = whole.body if isinstance(whole.body, list) else [whole.body]
        if not bodies:
            raise JevrefError(f"{path} holds an empty list. Give at least one request.")
        return (Entry(number, body) for number, body in enumerate(bodies, 1))
    # Either a broken document, or JSON lines whose first line is the broken one.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    entries = [_entry(number, line) for number, line in lines]
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        opens_document = lines[0][1].lstrip().startswith("[") or lines[0][1].strip() == "{"
        if opens_document or not any(isinstance(entry.body, dict) for entry in entries):
            raise JevrefError(f"{path}: {whole.error}")
    return iter(entries)


def _entry(number: int, text: str) -> Entry:
    try:
        return Entry(number, json.loads(text.rstrip(), object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        place = f"line {number + error.lineno - 1}, column {error.colno}"
        fault = f"Invalid JSON at {place}: {error.msg.removesuffix(' at')}. Correct it."
    except RecursionError:
        fault = f"The request is nested more than {MAX_NESTING} deep. Flatten it."
    except ValueError as error:
        fault = str(error)
    return Entry(number, error=RequestError(fault))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep the last of two questions of one name, and drop the other unanswered."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"An object has the key {key!r} twice. Give each entry its own key.")
    return fields


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as raw:
        try:
            encoding = codecs.lookup(
                encoding or _encoding_of(cast(io.BufferedReader, raw), path)
            ).name
            # Bytes that do not decode are kept, so that only the request with them is refused.
            text = io.TextIOWrapper(
                raw, "utf-8-sig" if encoding == "utf-8" else encoding, "surrogateescape"
            )
        except LookupError:
            raise JevrefError(
                f"There is no encoding {encoding!r}. Give one such as cp1250."
            ) from None
        try:
            yield text
        except UnicodeDecodeError as error:
            raise JevrefError(f"{path} is not text: {error.reason}. Save it as UTF-8.") from None
        finally:
            text.detach()


def _encoding_of(raw: io.BufferedReader, path: Path) -> str:
    if (unicode := json.detect_encoding(raw.peek(4)[:4])) != "utf-8" or not raw.seekable():
        return unicode
    start = raw.tell()
    lines = list(islice((line for line in raw if not line.isascii()), _TELLING_LINES))
    raw.seek(start)
    # Valid UTF-8 does not come about by chance, so one line of it settles the matter.
    if not lines or any(line.decode(errors="ignore").encode() == line for line in lines):
        return unicode
    import chardet

    found = chardet.detect(b"".join(lines), include_encodings=_ENCODINGS)["encoding"] or unicode
    logger.warning("warning: reading %s as %s. If that is wrong, save it as UTF-8.", path, found)
    return found


@contextmanager
def write_aside(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file that takes the place of `path` once it is complete."""
    with path_aside(path) as draft, draft.open("w", encoding="utf-8") as stream:
        yield stream


@contextmanager
def path_aside(path: Path) -> Iterator[Path]:
    """Where to write a file that takes the place of `path` once it is complete."""
    with blaming(path):
        if path.exists() and not path.is_file():  # a device or a pipe
            yield path
            return
        require_folder(path)
        target = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".jevref-", dir=target.parent) as folder:
            yield (draft := Path(folder, target.name))
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def require_folder(path: Path) -> None:
    if not path.resolve().parent.is_dir():
        raise JevrefError(f"Cannot write {path}: its folder does not exist. Create it first.")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name `path` in an OSError that names no file, or only one that was written aside."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or ".jevref-" in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def refuse_overwriting(output: Path | None, *inputs: Path | None) -> None:
    for path in filter(None, inputs):
        if output and output.is_file() and path.is_file() and output.samefile(path):
            raise JevrefError(
                f"{output} is also an input, and would be lost. Write to another file."
            )
