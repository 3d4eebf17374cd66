"""Scores a data set: in order, in constant memory, and so that an interrupted job can resume."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.cli.display import printable
from jevref.data.journal import Scored, journal_path, open_journal
from jevref.data.output import as_record, write_output
from jevref.data.rows import DataRow, DataSet
from jevref.data.tables import PARQUET, is_table
from jevref.decider import Decider
from jevref.errors import JevrefError
from jevref.extras import require_extra
from jevref.files import refuse_overwriting
from jevref.loading import Model, load
from jevref.progress import count

logger = logging.getLogger("jevref")

_CUTS_SHOWN = 10


@dataclass
class Tally:
    rows: int = 0
    refused: int = 0
    truncated: int = 0

    def note(self, scored: Scored) -> Scored:
        self.rows += 1
        self.refused += "error" in scored.outcome
        self.truncated += scored.cut is not None
        if scored.cut and self.truncated <= _CUTS_SHOWN:
            logger.warning("warning: request %r: %s", scored.id, printable(scored.cut))
        return scored


def score_rows(decider: Decider, rows: Iterable[DataRow]) -> Iterator[Scored]:
    rows, ahead = tee(rows)
    # A row that cannot be read goes in as a request that is sure to be refused, to keep its place.
    outcomes = decider.decide_many((row.request for row in ahead), return_errors=True)
    for row, outcome in zip(rows, outcomes, strict=True):
        about = row.digest, row.id, row.columns, row.form
        if isinstance(outcome, JevrefError):
            yield Scored(*about, {"error": row.error or str(outcome)})
        else:
            yield Scored(*about, outcome.to_dict(), next(iter(outcome.cuts), None))


def score(
    model: Model,
    data: DataSet,
    output: Path | Callable[[dict[str, Any]], object],
    *,
    ray_workers: int | None = None,
    **options: Any,
) -> Tally:
    """Answer every row of `data`, into a file or to a function that takes each record.

    Args:
        ray_workers: Run on Ray Data, with a decider in each of so many workers.
        **options: For `jevref.load`.
    """

    def answer(rows: Iterator[DataRow]) -> Iterator[Scored]:
        if not (first := list(islice(rows, 1))):
            return iter(())
        if ray_workers is None:
            return score_rows(load(model, **options), chain(first, rows))
        if os.environ.get("RAY_ADDRESS", "local") == "local":
            # Ray runs whatever it is sent, so an instance of our own listens on loopback alone.
            # Despite its name this holds on Linux too. Ray reads it as it is imported.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        from jevref.data.cluster import score_on_ray

        return score_on_ray(model, options, chain(first, rows), ray_workers)

    if ray_workers is not None:
        require_extra("ray", "Scoring on Ray")
    tally = Tally()
    with data.rows() as rows:
        if callable(output):
            for scored in answer(rows):
                output(as_record(tally.note(scored), data))
        elif output.exists() and not output.is_file():  # a device or a pipe cannot be resumed
            write_output(_once(map(tally.note, answer(rows)), output), data, output)
        else:
            if output.suffix.lower() in PARQUET:
                require_extra("tables", "Parquet")
            refuse_overwriting(output, data.path)
            with open_journal(output, _job(model, options)) as journal:
                left = journal.skip_answered(rows)
                if journal.rows:
                    logger.info(
                        "Resuming after %s rows of %s", f"{journal.rows:,}", journal_path(output)
                    )
                for scored in count(answer(left), "rows", journal.rows):
                    journal.append(scored)
                for scored in journal:
                    tally.note(scored)
                if tally.rows:
                    write_output(journal, data, output)
    if not tally.rows:
        raise JevrefError(f"{data.path} has no rows. Give at least one.")
    return tally


def _once(rows: Iterator[Scored], output: Path) -> Iterator[Scored]:
    if is_table(output):
        raise JevrefError(f"{output} is not a file, and a table cannot be streamed. Name a file.")
    return rows


def _job(model: Model, options: Mapping[str, Any]) -> str:
    """Changes with whatever could change an answer, but for the rows themselves."""
    checkpoint = Checkpoint.open(model, options.get("revision"))
    given = {name: one for name, one in options.items() if one is not None and name != "device"}
    files = [Path(options["calibration"])] if options.get("calibration") else []
    if not checkpoint.revision:
        files += sorted(path for path in checkpoint.root.rglob("*") if ".partial" not in path.name)
    stamps = [
        (path.name, path.stat().st_size, path.stat().st_mtime_ns)
        for path in files
        if path.is_file()
    ]
    content = json.dumps(
        [checkpoint.label, checkpoint.revision, given, stamps], default=str, sort_keys=True
    )
    return hashlib.sha256(content.encode()).hexdigest()
