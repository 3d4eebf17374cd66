"""The right answers in a data set's rows."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jevref.data.rows import DataRow, DataSet
from jevref.errors import JevrefError, RequestError
from jevref.files import parse_json
from jevref.questions import Question
from jevref.request import parse_questions_of
from jevref.values import as_text

logger = logging.getLogger("jevref")

_COLUMNS = ("label", "labels", "expected")
_SIDES = {"false": 0, "no": 0, "n": 0, "0": 0, "true": 1, "yes": 1, "y": 1, "1": 1}


@dataclass(frozen=True)
class Labelled:
    id: Any
    request: dict[str, Any]
    labels: dict[str, str]  # by question: the key of its right option


def read_labelled(data: DataSet, label_column: str | None = None) -> list[Labelled]:
    """The rows that have a label. One that cannot be read is an error: it would skew the rest."""
    labelled, unlabelled = [], 0
    with data.rows() as rows:
        for row in rows:
            try:
                if row.error:
                    raise RequestError(row.error)
                labels = _labels(row, parse_questions_of(row.request), label_column)
            except RequestError as error:
                raise JevrefError(f"{data.path}, row {row.number}: {error}") from None
            unlabelled += not labels
            labelled += [Labelled(row.id, row.request, labels)] * bool(labels)
    if not labelled:
        where = f"the column {label_column!r}" if label_column else "a column 'label'"
        raise JevrefError(f"{data.path} has no labels in {where}. Name theirs with --label-column.")
    if unlabelled:
        logger.warning("warning: left out %d rows that have no label.", unlabelled)
    return labelled


def split(
    rows: Sequence[Labelled], share: float, seed: int
) -> tuple[list[Labelled], list[Labelled]]:
    """The rest, and about `share` of the rows. Rows with the same state stay together."""

    def draw(row: Labelled) -> bytes:
        return hashlib.sha256(
            json.dumps([seed, row.request["state"]], default=repr).encode()
        ).digest()

    draws = list(map(draw, rows))
    states = sorted(set(draws))
    apart = set(states[: max(round(share * len(states)), share > 0)])
    return (
        [row for row, drawn in zip(rows, draws, strict=True) if drawn not in apart],
        [row for row, drawn in zip(rows, draws, strict=True) if drawn in apart],
    )


def _labels(row: DataRow, questions: Sequence[Question], column: str | None) -> dict[str, str]:
    cells = map(row.cell, [column] if column else _COLUMNS)
    given = next((cell for cell in cells if cell is not None and not isinstance(cell, list)), None)
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = parse_json(given)
    if given is None and not column:  # a column for each question, under its name
        given = {one.name: row.cell(one.name) for one in questions}
    elif not isinstance(given, dict):
        if len(questions) > 1 and given not in (None, ""):
            raise RequestError(
                f"There is one label for {len(questions)} questions. Give an object of question "
                "name to label, or a column for each question."
            )
        given = {one.name: given for one in questions}
    by_name = {one.name: one for one in questions}
    if unknown := [name for name in given if name not in by_name and given[name] is not None]:
        raise RequestError(f"There is a label for {unknown[0]!r}, and no such question.")
    return {
        name: _key_of(by_name[name], label)
        for name, label in given.items()
        if label is not None and as_text(label).strip()
    }


def _key_of(question: Question, label: Any) -> str:
    keys = list(question.options)
    text = as_text(int(label) if isinstance(label, float) and label.is_integer() else label)
    if question.type == "noul":
        spellings = [{word: keys[side] for word, side in _SIDES.items()}]
    elif question.type == "choice":
        spellings = [{key: key for key in keys}]
    else:
        levels = {as_text(level): key for key, level in question.options.items()}
        # Where the levels are numbers themselves, a label is one of those and never an index.
        numbered = any(level.lstrip("-").isdigit() for level in levels)
        spellings = [levels] + [{key: key for key in keys}] * (not numbered)
    for known in spellings:
        alike = [key for word, key in known.items() if _loosely(word) == _loosely(text)]
        if text in known or len(alike) == 1:
            return known.get(text) or alike[0]
    shown = ", ".join(list(spellings[0])[:12]) + ", ..." * (len(spellings[0]) > 12)
    raise RequestError(
        f"The label {text!r} is not an option of {question.path}. Use one of: {shown}."
    )


def _loosely(text: str) -> str:
    return text.strip().casefold()
