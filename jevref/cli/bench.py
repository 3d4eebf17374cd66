"""`jevref bench`."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jevref.cli import options
from jevref.errors import JevrefError
from jevref.files import read_requests

logger = logging.getLogger("jevref")

_MOST_TOKENS = 1_000_000
_COLUMNS = {
    "median_ms": "median ms",
    "p95_ms": "95th pct ms",
    "requests_per_second": "requests/s",
    "questions_per_second": "questions/s",
    "load_seconds": "load s",
    "peak_megabytes": "peak MB",
}


def bench(
    models: options.Models,
    questions: Annotated[str, typer.Option(help="Questions in a request.")] = "1,3,12",
    state_tokens: Annotated[str, typer.Option(help="Tokens in a state.")] = "30,300",
    choices: Annotated[
        int | None, typer.Option("--options", min=1, help="Make each question a choice of so many.")
    ] = None,
    input_file: Annotated[
        Path | None,
        typer.Option("--input", metavar="FILE", help="Your own requests, in place of those."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="For each workload.")] = 4,
    precision: options.Precisions = None,
    device: options.Device = None,
    provider: options.Provider = None,
    dtype: options.Dtype = None,
) -> None:
    """Measure latency, throughput, load time and peak memory."""
    from jevref.bench.measure import measure
    from jevref.bench.workloads import Workload
    from jevref.cli.display import show_table
    from jevref.questions import MAX_QUESTIONS
    from jevref.variants import variants_of

    workloads: list[Any] = [
        Workload(count, tokens, choices)
        for tokens in _numbers(state_tokens, "--state-tokens", _MOST_TOKENS)
        for count in _numbers(questions, "--questions", MAX_QUESTIONS)
    ]
    if input_file:
        workloads = [(input_file.name, _read(input_file))]
    records = []
    for variant in variants_of(models, options.split_list(precision), device, provider, dtype):
        logger.info("Timing %s", variant)
        for record in measure(variant.model, variant.options, workloads, seconds):
            records.append(record)
            if "error" in record:
                logger.warning("warning: %s is refused: %s", record["workload"], record["error"])
            if not sys.stdout.isatty():
                print(json.dumps(record), flush=True)
    if sys.stdout.isatty():
        show_table(["model", "workload", *_COLUMNS.values()], list(map(_cells, records)))
    if any("error" in record for record in records):
        raise typer.Exit(options.FAILED)


def _numbers(listed: str, flag: str, most: int) -> list[int]:
    parts = [part.strip() for part in listed.split(",")]
    if not all(part.isdecimal() and 1 <= int(part) <= most for part in parts):
        raise JevrefError(f"{flag} is {listed!r}. List numbers from 1 to {most:,}, such as 1,3,12.")
    return list(map(int, parts))


def _read(path: Path) -> list[Any]:
    with read_requests(path) as entries:
        listed = list(entries)
    for entry in listed:
        if entry.error:
            raise JevrefError(f"{path}, request {entry.number}: {entry.error}")
    return [entry.body for entry in listed]


def _cells(record: dict[str, Any]) -> list[str]:
    note = " (refused)" * ("error" in record) + " (cut)" * record.get("truncated", False)
    figures = [record.get(name) for name in _COLUMNS]
    return [
        f"{record['model']} {record['precision']}",
        record["workload"] + note,
        *("" if one is None else f"{one:,.0f}" if one >= 100 else f"{one:.3g}" for one in figures),
    ]
