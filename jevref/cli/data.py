"""The options of the commands that read a data set."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from jevref.data.labels import Labelled

_FORMS = "JSON, JSON lines, CSV, TSV or Parquet"


def in_files(*names: str, help: str, metavar: str = "FILE") -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Files")


Input = Annotated[Path | None, in_files("--input", help=f"Rows, as {_FORMS}; - is JSON on stdin.")]
LabelledInput = Annotated[Path, in_files("--input", help=f"Labelled rows, as {_FORMS}.")]
Questions = Annotated[
    Path | None, in_files("--questions", help="Questions for every state, as JSON or YAML.")
]
StateColumn = Annotated[str | None, in_files(help="Where the state is: state.", metavar="NAME")]
LabelColumn = Annotated[
    str | None, in_files(help="Where the right answer is: label.", metavar="NAME")
]
Encoding = Annotated[str | None, in_files(help="Of --input, such as cp1250.", metavar="NAME")]


def labelled(
    path: Path,
    questions_file: Path | None,
    state_column: str | None,
    label_column: str | None,
    encoding: str | None,
) -> "list[Labelled]":
    from jevref.data.labels import read_labelled
    from jevref.data.questions import read_questions
    from jevref.data.rows import DataSet

    questions = read_questions(questions_file) if questions_file else None
    return read_labelled(DataSet(path, questions, state_column, encoding), label_column)
