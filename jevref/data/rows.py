"""From a data set's entries to requests. A row is a whole request, a state, or one question."""

import datetime
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jevref.data.tables import PARQUET, is_table, read_entries, same_name
from jevref.errors import RequestError
from jevref.files import Entry, parse_json

ONE_QUESTION = "answer"  # the name of a question that has none

Form = Literal["request", "state", "question"]


@dataclass(frozen=True)
class DataRow:
    number: int
    id: Any
    columns: dict[str, Any]
    form: Form
    request: Any  # None if there is an error
    error: str | None = None

    @property
    def digest(self) -> str:
        content = json.dumps([self.id, self.columns, self.request, self.error], default=repr)
        return hashlib.blake2b(content.encode(), digest_size=8).hexdigest()

    def cell(self, column: str) -> Any:
        return _cell(self.columns, column)


@dataclass(frozen=True)
class DataSet:
    """A file of rows, and how to read it. The path `-` is standard input."""

    path: Path
    questions: Any = None  # to ask of every state
    state_column: str | None = None
    encoding: str | None = None

    @contextmanager
    def rows(self) -> Iterator[Iterator[DataRow]]:
        with read_entries(self.path, self.state_column or "state", self.encoding) as entries:
            yield map(self._row, entries)

    def _row(self, entry: Entry) -> DataRow:
        columns = entry.body if isinstance(entry.body, dict) else {}
        if self.path.suffix.lower() in PARQUET:
            columns = _as_json(columns)
        given = _cell(columns, "id")
        row_id = entry.number if given in (None, "") else given
        form: Form = "state" if self.questions is not None else "request"
        if form == "request" and _blank(_cell(columns, "questions")):
            # In JSON, a lone "question" is as likely to be a slip for "questions".
            question = _cell(columns, "question")
            if isinstance(question, str) or (isinstance(question, dict) and "type" in question):
                form = "question"
        try:
            if entry.error:
                raise entry.error
            request = self._request(columns, form) if isinstance(entry.body, dict) else entry.body
        except RequestError as error:
            return DataRow(entry.number, row_id, columns, form, None, str(error))
        return DataRow(entry.number, row_id, columns, form, request)

    def _request(self, columns: dict[str, Any], form: Form) -> dict[str, Any]:
        table, column = is_table(self.path), self.state_column or "state"
        request = {}
        if not (table or self.state_column):  # it may have options of the family's, or images
            named = {"state", "questions", "question"} & set(map(same_name, columns))
            request = {name: one for name, one in columns.items() if same_name(name) not in named}
        if same_name(column) in map(same_name, columns):
            request["state"] = _cell(columns, column)
            if table and _blank(request["state"]):
                raise RequestError(f"{column} is empty. Fill it in, or remove the row.")
        elif self.state_column:
            raise RequestError(f"{column} is missing. Add it, or name another --state-column.")

        own = _cell(columns, "questions")
        if form == "question":
            request["questions"] = {ONE_QUESTION: _one_question(columns)}
        elif form == "state":
            if not _blank(own):
                raise RequestError(
                    "questions is given on the command line as well. Give them once."
                )
            request["questions"] = self.questions
        elif own is not None:
            request["questions"] = _questions_in_cell(own) if table else own
        elif (slip := _cell(columns, "question")) is not None:
            request["question"] = slip
        return request


def _one_question(columns: Mapping[str, Any]) -> Any:
    question, options, kind = (_cell(columns, name) for name in ("question", "options", "type"))
    if isinstance(question, dict):
        return question
    if isinstance(options, str):
        is_json = options.lstrip().startswith(("[", "{"))
        listed = [option.strip() for option in options.split("|") if option.strip()]
        options = _json_in_cell(options, "options") if is_json else listed
        if len(options) == 1 and not is_json:
            raise RequestError(f"options is one option, {listed[0]!r}. Put | between them.")
    if _blank(kind):
        kind = "choice" if options else "noul"
    kind = kind.strip().lower() if isinstance(kind, str) else kind
    listing = {"criteria" if isinstance(options, dict) else "options": options} if options else {}
    return {"type": kind, "instructions": question, **listing}


def _questions_in_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return _json_in_cell(cell, "questions")
    # A Parquet struct has the fields of every row, and null in those that this row lacked.
    listed = cell.values() if isinstance(cell, dict) else cell if isinstance(cell, list) else []
    for question in listed:
        criteria = question.get("criteria") if isinstance(question, dict) else None
        if isinstance(criteria, dict) and None in criteria.values():
            raise RequestError(
                "questions is a Parquet struct, in which a null description cannot be told from "
                "another row's option. Store the column as JSON text."
            )
    return _without_nulls(cell)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _json_in_cell(text: str, column: str) -> Any:
    try:
        return parse_json(text)
    except RequestError as error:
        raise RequestError(f"{column}: {error}") from None


def _cell(columns: Mapping[str, Any], name: str) -> Any:
    if name in columns:
        return columns[name]
    wanted = same_name(name)
    return next((cell for key, cell in columns.items() if same_name(key) == wanted), None)


def _blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _as_json(value: Any) -> Any:
    """A Parquet cell as JSON."""
    match value:
        case dict():
            return {str(key): _as_json(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
        case float() if not math.isfinite(value):
            return None
        case None | str() | int() | float():
            return value
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value)
