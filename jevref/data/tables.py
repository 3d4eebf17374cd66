"""The entries of a CSV, TSV, Parquet or JSON file, read as they are needed."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from jevref.errors import JevrefError, RequestError, first_line
from jevref.extras import require_extra
from jevref.files import Entry, open_text, read_requests
from jevref.values import MAX_CHARACTERS

DELIMITED = (".csv", ".tsv", ".tab")
PARQUET = (".parquet", ".pq")
PARQUET_BATCH = 1024

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # in a table of one column, a comma is text
_HEADER_WITHIN = 50  # lines


def is_table(path: Path) -> bool:
    return path.suffix.lower() in DELIMITED + PARQUET


def same_name(name: str) -> str:
    """Column names match whatever their letter case and spacing."""
    return " ".join(name.replace("_", " ").casefold().split())


@contextmanager
def read_entries(path: Path, state_column: str, encoding: str | None) -> Iterator[Iterator[Entry]]:
    """A table's cells stay text, and its entries are numbered from its first row of data."""
    suffix = path.suffix.lower()
    if suffix in DELIMITED:
        with open_text(path, encoding) as text:
            yield _delimited(text, path, state_column)
    elif suffix in PARQUET:
        yield _parquet(path, state_column)
    elif suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise JevrefError(f"{path} is a workbook. Save its sheet as CSV.")
    else:
        with read_requests(path, encoding) as entries:
            yield entries


def _delimited(text: TextIO, path: Path, state_column: str) -> Iterator[Entry]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))
    opening = list(islice(text, _HEADER_WITHIN))
    if not any(map(str.strip, opening)):
        raise JevrefError(f"{path} is empty. Give a header, and a row for each state.")
    skipped, delimiter, header = _find_header(opening, path, state_column)
    names = _column_names(header, path)
    reader = csv.reader(chain(opening[skipped:], text), delimiter=delimiter, strict=True)

    def rows() -> Iterator[list[str]]:
        start = skipped + 1
        try:
            for cells in reader:
                start = skipped + reader.line_num + 1
                if any(map(str.strip, cells)) and cells != header:
                    yield cells
        except csv.Error as error:
            raise JevrefError(
                f"{path} has a stray quotation mark in the row from line {start} ({error}). "
                "Put its cell in quotation marks, and double those inside it."
            ) from None

    return (_entry(number, names, cells) for number, cells in enumerate(rows(), 1))


def _find_header(lines: list[str], path: Path, state_column: str) -> tuple[int, str, list[str]]:
    """The widest row that names the state's column: (lines before it, delimiter, cells)."""
    readings = []
    for delimiter in _NO_DELIMITER + _DELIMITERS:
        reader, skipped = csv.reader(lines, delimiter=delimiter), 0
        with suppress(csv.Error):
            for cells in reader:
                readings.append((skipped, delimiter, cells))
                skipped = reader.line_num

    def width(reading: tuple[int, str, list[str]]) -> int:
        return sum(bool(cell.strip()) for cell in reading[2])

    headers = [one for one in readings if same_name(state_column) in map(same_name, one[2])]
    if not headers:
        raise _no_column(path, state_column, max(readings[:1] + readings, key=width)[2])
    return max(headers, key=width)


def _column_names(header: list[str], path: Path) -> list[str]:
    names = [name.strip() for name in header]
    while not names[-1]:
        names.pop()
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    [(commonest, count)] = Counter(map(same_name, names)).most_common(1)
    if count > 1:
        raise JevrefError(f"{path} has {count} columns named {commonest!r}. Rename all but one.")
    return names


def _entry(number: int, names: list[str], cells: list[str]) -> Entry:
    body = dict(zip(names, chain(cells, [""] * len(names)), strict=False))
    if not any(map(str.strip, cells[len(names) :])):
        return Entry(number, body)
    fault = (
        f"The row has {len(cells)} cells, and the header {len(names)}. "
        "Put text that holds the delimiter in quotation marks."
    )
    return Entry(number, body, RequestError(fault))


def _parquet(path: Path, state_column: str) -> Iterator[Entry]:
    file = open_parquet(path)
    if same_name(state_column) not in map(same_name, names := file.schema_arrow.names):
        raise _no_column(path, state_column, names)
    rows = chain.from_iterable(batch.to_pylist() for batch in parquet_batches(file, path))
    return (Entry(number, body) for number, body in enumerate(rows, 1))


def open_parquet(path: Path) -> Any:
    require_extra("tables", "Parquet")
    import pyarrow.parquet

    path.stat()  # an absent file is reported as any other is
    with _reading_parquet(path):
        return pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


def parquet_batches(file: Any, path: Path) -> Iterable[Any]:
    with _reading_parquet(path):
        yield from file.iter_batches(PARQUET_BATCH, use_threads=False)


@contextmanager
def _reading_parquet(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise JevrefError(
            f"Cannot read {path} as Parquet: {first_line(error)}. Copy or write it again."
        ) from None


def _no_column(path: Path, wanted: str, seen: Collection[str]) -> JevrefError:
    shown = ", ".join(repr(name[:40]) for name in islice(seen, 12))
    return JevrefError(
        f"{path} has no column {wanted!r}; it has {shown}. Name the state's with --state-column."
    )
