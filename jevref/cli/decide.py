"""`jevref decide`."""

import json
import logging
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from jevref.cli import options
from jevref.errors import JevrefError, RequestError
from jevref.files import Entry, read_json, read_requests, refuse_overwriting, write_aside

if TYPE_CHECKING:
    from jevref.decider import Decider

logger = logging.getLogger("jevref")


def _quick(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="One quick question")


def _files(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, metavar="FILE", rich_help_panel="Files")


def _running(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Running the model")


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
    input_file: Annotated[
        Path | None, _files("--input", help="Requests, as JSON or JSON lines; - is stdin.")
    ] = None,
    questions_file: Annotated[
        Path | None, _files("--questions", help="Questions, as JSON, to ask of every state.")
    ] = None,
    output_file: Annotated[
        Path | None, _files("--output", help="Write JSON lines here, not to stdout.")
    ] = None,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
    precision: Annotated[str | None, _running(help="Which graph of an export to run.")] = None,
    device: Annotated[str | None, _running(help="A torch device, such as cuda.")] = None,
    provider: options.Provider = None,
    dtype: Annotated[str | None, _running(help="fp32, bf16 or fp16, for a checkpoint.")] = None,
    max_length: Annotated[int | None, _running(help="Tokens in one row.")] = None,
    truncate: Annotated[bool, _running(help="Cut text that is too long, or refuse it.")] = True,
    temperature: Annotated[float | None, _running(help="In place of the model's own.")] = None,
    calibration: Annotated[
        str | None, _running(help="A JSON file whose per_kind has a temperature for each type.")
    ] = None,
    base: options.Base = None,
    hypothesis_template: Annotated[
        str | None, _running(help="For nli: how an {option} becomes a hypothesis.")
    ] = None,
) -> None:
    """Answer one question from flags, or a file of requests."""
    from jevref.loading import load
    from jevref.request import parse_request

    if (state is None) == (input_file is None):
        raise JevrefError(
            "Give either --state with a question, or --input with a file of requests."
        )
    questions = _questions(question, option, kind, questions_file)
    if questions is not None:
        # Before the model is loaded, so as leniently as any family reads it.
        parse_request({"state": state, "questions": questions}, default_type="noul")
    elif state is not None:
        raise JevrefError("--state needs something to decide. Add --question, or --questions FILE.")
    refuse_overwriting(output_file, input_file, questions_file)

    with ExitStack() as stack:
        entries: Iterable[Entry] = [Entry(1, {"state": state})]
        if input_file:
            entries = stack.enter_context(read_requests(input_file))
        output = stack.enter_context(write_aside(output_file)) if output_file else sys.stdout
        decider = load(
            model,
            family=family,
            revision=revision,
            subfolder=subfolder,
            precision=precision,
            device=device,
            provider=provider,
            dtype=dtype,
            max_length=max_length,
            truncate=truncate,
            temperature=temperature,
            calibration=calibration,
            base=base,
            hypothesis_template=hypothesis_template,
        )
        refused = _answer(decider, entries, questions, output, from_file=bool(input_file))
    if refused:
        raise typer.Exit(options.FAILED)


def _questions(
    question: str | None, listed: list[str] | None, kind: str | None, file: Path | None
) -> Any:
    if question is None:
        if listed or kind:
            raise JevrefError("--option and --type belong to a question. Add --question.")
        return read_json(file) if file else None
    if file:
        raise JevrefError("Give either --question or --questions, not both.")
    if kind in ("choice", "score") and not listed:
        raise JevrefError(f"A {kind} needs options. Add --option for each.")
    fields = {"type": kind or ("choice" if listed else "noul"), "instructions": question}
    return {"answer": {**fields, "options": listed} if listed else fields}


def _answer(
    decider: "Decider", entries: Iterable[Entry], questions: Any, output: TextIO, from_file: bool
) -> int:
    """Write an outcome for each entry, and return how many were refused."""
    from jevref.cli.display import printable, show

    entries, ahead = tee(entries if questions is None else (_asking(e, questions) for e in entries))
    # An unreadable line goes in as a request that is sure to be refused, to keep its place.
    outcomes = decider.decide_many((entry.body for entry in ahead), return_errors=True)
    refused = total = 0
    for entry, outcome in zip(entries, outcomes, strict=True):
        total += 1
        outcome = entry.error or outcome
        record: dict[str, Any] = {"id": entry.id} if from_file else {}
        if isinstance(outcome, JevrefError):
            if not from_file:
                raise outcome
            refused += 1
            record["error"] = str(outcome)
        else:
            record |= outcome.to_dict()
            if outcome.truncated:
                where = f"request {entry.id!r}: " if from_file else ""
                logger.warning("warning: %s%s", where, printable(outcome.cuts[0]))
        if output.isatty():
            show(record, output)
        else:
            print(json.dumps(record), file=output, flush=True)
    if refused:
        logger.warning("%d of %d requests were refused.", refused, total)
    return refused


def _asking(entry: Entry, questions: Any) -> Entry:
    """Put the command line's questions to an entry that has none of its own."""
    if not isinstance(entry.body, dict):
        return entry
    if "questions" in entry.body:
        error = RequestError("questions is given on the command line as well. Give them once.")
        return Entry(entry.number, {"id": entry.id}, error)
    return Entry(entry.number, {**entry.body, "questions": questions})
