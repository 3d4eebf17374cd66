"""Scored rows as JSON lines, CSV, TSV or Parquet."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from jevref.data.journal import Scored
from jevref.data.rows import DataSet
from jevref.data.tables import (
    DELIMITED,
    PARQUET,
    PARQUET_BATCH,
    is_table,
    open_parquet,
    parquet_batches,
)
from jevref.files import path_aside, write_aside
from jevref.values import as_text

_RESPONSE_FIELDS = ("model", "answers", "usage", "truncated", "error")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")


def as_record(scored: Scored, source: DataSet) -> dict[str, Any]:
    """The JSON form: the row's id and other columns, then the response."""
    omitted = ("id",) if is_table(source.path) else ("id", "state", "questions")
    kept = {name: cell for name, cell in scored.columns.items() if name not in omitted}
    names = {name: _unused(name, _RESPONSE_FIELDS, kept, "input_") for name in kept}
    return {"id": scored.id, **{names[name]: kept[name] for name in kept}, **scored.outcome}


def write_output(rows: Iterable[Scored], source: DataSet, path: Path) -> None:
    """`rows` is read twice for a table, whose columns are known only at the end."""
    if path.suffix.lower() in DELIMITED:
        _write_delimited(_Table(rows), path)
    elif path.suffix.lower() in PARQUET:
        _write_parquet(_Table(rows), source, path)
    else:
        with write_aside(path) as stream:
            stream.writelines(json.dumps(as_record(one, source)) + "\n" for one in rows)


class _Table:
    """The input's columns, then the answers'. One whose name is taken gets a prefix."""

    def __init__(self, rows: Iterable[Scored]) -> None:
        self._rows = rows
        self.inputs: dict[str, set[type]] = {}  # the kinds of value in each column
        added: dict[str, set[type]] = {}
        for scored in rows:
            for kinds, cells in [(self.inputs, scored.columns), (added, _answer_cells(scored))]:
                for name, cell in cells.items():
                    kinds.setdefault(name, set()).update([] if cell is None else [type(cell)])
        order = sorted(added, key=lambda name: (name == "error", name == "truncated"))
        self._names = {name: _unused(name, self.inputs, added, "predicted_") for name in order}
        self.added = {self._names[name]: added[name] for name in order}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for scored in self._rows:
            cells = _answer_cells(scored)
            yield scored.columns | {self._names[name]: cell for name, cell in cells.items()}


def _answer_cells(scored: Scored) -> dict[str, Any]:
    """Only questions that every row shares get a column for each option."""
    outcome = scored.outcome
    cells = {"truncated": outcome.get("truncated"), "error": outcome.get("error")}
    if "error" in outcome:
        return cells
    if scored.form == "request":
        return {"answers": outcome["answers"], **cells}
    for name, answer in outcome["answers"].items():
        name = f"answer.{name}" if name in ("truncated", "error") else name
        cells |= {name: answer[answer["type"]], f"{name}.confidence": answer["confidence"]}
        if scored.form == "question":
            cells[f"{name}.probabilities"] = answer["probabilities"]
        elif answer["type"] != "noul":
            cells |= {f"{name}.p.{key}": p for key, p in answer["probabilities"].items()}
    return cells


def _unused(name: str, taken: Collection[str], own: Collection[str], prefix: str) -> str:
    new = name
    while new in taken or (new != name and new in own):
        new = prefix + new
    return new


def _write_delimited(table: _Table, path: Path) -> None:
    names = [*table.inputs, *table.added]
    # The byte-order mark is what tells Excel that the file is UTF-8.
    with (
        path_aside(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as stream,
    ):
        # All in quotation marks, so that no other delimiter can start a cell inside one.
        delimiter = "," if path.suffix.lower() == ".csv" else "\t"
        writer = csv.writer(stream, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_inert, names))
        writer.writerows([_inert(row.get(name)) for name in names] for row in table)


def _inert(cell: Any) -> Any:
    """A spreadsheet takes a cell that opens with an apostrophe for text, never for a formula."""
    if cell is None or type(cell) in (int, float):
        return cell
    text = as_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _write_parquet(table: _Table, source: DataSet, path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    def type_of(kinds: set[type]) -> Any:
        plain = [({bool}, pyarrow.bool_()), ({int}, pyarrow.int64()), ({float}, pyarrow.float64())]
        plain.append(({int, float}, pyarrow.float64()))
        return next((one for known, one in plain if kinds == known), pyarrow.string())

    def column(rows: list[dict[str, Any]], field: Any) -> Any:
        cells = [row.get(field.name) for row in rows]
        if field.type == pyarrow.string():
            texts = (cell if cell is None else as_text(cell) for cell in cells)
            cells = [text and text.encode(errors="backslashreplace").decode() for text in texts]
        return pyarrow.array(cells, field.type)

    # The columns of a Parquet input are copied as they are, with their own types.
    original = open_parquet(source.path) if source.path.suffix.lower() in PARQUET else None
    written = table.added if original else table.inputs | table.added
    fields = [pyarrow.field(name, type_of(kinds)) for name, kinds in written.items()]
    schema = pyarrow.schema([*(original.schema_arrow if original else ()), *fields])
    batches, remaining = (
        iter(parquet_batches(original, source.path) if original else ()),
        iter(table),
    )
    with path_aside(path) as draft, pyarrow.parquet.ParquetWriter(draft, schema) as writer:
        while True:
            copied = next(batches, None)
            if not (rows := list(islice(remaining, copied.num_rows if copied else PARQUET_BATCH))):
                break
            columns = [*(copied.columns if copied else ()), *(column(rows, one) for one in fields)]
            writer.write_batch(pyarrow.record_batch(columns, schema=schema))
