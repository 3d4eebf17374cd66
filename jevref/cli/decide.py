"""`jevref decide`."""

import json
import logging
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from jevref.cli import data, options
from jevref.errors import JevrefError
from jevref.files import refuse_overwriting, write_aside

logger = logging.getLogger("jevref")


def _quick(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="One quick question")


def decide(
    model: options.Model,
    state: Annotated[str | None, _quick("--state", "-s", help="The text to decide on.")] = None,
    question: Annotated[str | None, _quick("--question", "-q", help="What to decide.")] = None,
    option: Annotated[
        list[str] | None, _quick("--option", "-o", help="An option or level. Repeat it for each.")
    ] = None,
    kind: Annotated[
        str | None,
        _quick("--type", help="choice, score or noul. By default a choice if there are options."),
    ] = None,
    image: Annotated[
        list[Path] | None, _quick(help="An image of the state. Repeat it for each.")
    ] = None,
    input_file: data.Input = None,
    questions_file: data.Questions = None,
    state_column: data.StateColumn = None,
    encoding: data.Encoding = None,
    output_file: Annotated[
        Path | None, data.in_files("--output", help="As .csv, .tsv, .parquet, or else JSON lines.")
    ] = None,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
    precision: options.Precision = None,
    device: options.Device = None,
    device_map: options.DeviceMap = None,
    provider: options.Provider = None,
    dtype: options.Dtype = None,
    max_length: options.MaxLength = None,
    truncate: options.Truncate = True,
    temperature: Annotated[float | None, options.running("In place of the model's own.")] = None,
    calibration: options.Calibration = None,
    base: options.Base = None,
    hypothesis_template: Annotated[
        str | None, options.running("For nli: how an {option} becomes a hypothesis.")
    ] = None,
    ray_workers: Annotated[
        int | None, options.running("Score --input on Ray Data, in so many workers.")
    ] = None,
) -> None:
    """Answer one question from flags, or score a data set. An interrupted job resumes."""
    from jevref.request import parse_questions_of

    if (state is None and not image) == (input_file is None):
        raise JevrefError(
            "Give either --state or --image with a question, or --input with a file of rows."
        )
    if input_file is None and (state_column or encoding or ray_workers is not None):
        raise JevrefError("--state-column, --encoding and --ray-workers belong to --input.")
    if ray_workers is not None and ray_workers < 1:
        raise JevrefError(f"--ray-workers is {ray_workers}. Give 1 or more.")
    questions = _questions(question, option, kind, questions_file)
    if questions is not None:
        parse_questions_of({"state": state, "questions": questions})
    elif input_file is None:
        raise JevrefError("--state needs something to decide. Add --question, or --questions FILE.")
    refuse_overwriting(
        output_file, input_file, questions_file, Path(calibration or ""), *image or ()
    )
    loading: dict[str, Any] = {
        "family": family,
        "revision": revision,
        "subfolder": subfolder,
        "precision": precision,
        "device": device,
        "device_map": device_map,
        "provider": provider,
        "dtype": dtype,
        "max_length": max_length,
        "truncate": truncate,
        "temperature": temperature,
        "calibration": calibration,
        "base": base,
        "hypothesis_template": hypothesis_template,
    }
    if input_file is None:
        _decide_one(
            model,
            loading,
            {"state": state or "", "questions": questions, "images": image},
            output_file,
        )
        return
    from jevref.data.rows import DataSet
    from jevref.data.score import score

    rows = DataSet(input_file, questions, state_column, encoding)
    tally = score(model, rows, output_file or _print, ray_workers=ray_workers, **loading)
    if tally.truncated > 1:
        logger.warning("warning: %d of %d requests were cut.", tally.truncated, tally.rows)
    if tally.refused:
        logger.warning("%d of %d requests were refused.", tally.refused, tally.rows)
        raise typer.Exit(options.FAILED)


def _questions(
    question: str | None, listed: list[str] | None, kind: str | None, file: Path | None
) -> Any:
    if question is None:
        if listed or kind:
            raise JevrefError("--option and --type belong to a question. Add --question.")
        if file is None:
            return None
        from jevref.data.questions import read_questions

        return read_questions(file)
    if file:
        raise JevrefError("Give either --question or --questions, not both.")
    if kind in ("choice", "score") and not listed:
        raise JevrefError(f"A {kind} needs options. Add --option for each.")
    fields = {"type": kind or ("choice" if listed else "noul"), "instructions": question}
    return {"answer": {**fields, "options": listed} if listed else fields}


def _decide_one(
    model: str, loading: dict[str, Any], request: dict[str, Any], output: Path | None
) -> None:
    from jevref.cli.display import printable
    from jevref.data.tables import is_table
    from jevref.loading import load

    if output and is_table(output):
        raise JevrefError(f"{output} would be a table, which needs --input. Name a .json file.")
    with write_aside(output) if output else nullcontext() as stream:
        result = load(model, **loading).decide(**request)
        if result.cuts:
            logger.warning("warning: %s", printable(result.cuts[0]))
        _print(result.to_dict(), stream)


def _print(record: dict[str, Any], stream: TextIO | None = None) -> None:
    from jevref.cli.display import show

    if (stream := stream or sys.stdout).isatty():
        show(record, stream)
    else:
        print(json.dumps(record), file=stream, flush=True)
