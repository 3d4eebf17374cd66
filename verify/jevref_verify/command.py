"""`jevref verify`, and the gate's options, which `jevref export` takes too."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from jevref.cli import options
from jevref.files import refuse_overwriting, write_aside


def _gate(help: str, metavar: str = "NUMBER") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="The gate")


Fixtures = Annotated[str, _gate("A file of requests, or a bundled set: standard, quick.", "FILE")]
MaxMean = Annotated[float | None, _gate("Limit on the mean change in probability.")]
MaxP95 = Annotated[float | None, _gate("Limit on its 95th percentile.")]
MaxWorst = Annotated[float | None, _gate("Limit on the largest change.")]


def split_list(names: str) -> list[str]:
    return [name.strip().lower() for name in names.split(",")]


def verify(
    model: options.Model,
    export: Annotated[str, typer.Argument(metavar="EXPORT", help="A folder or a hub id.")],
    precision: Annotated[
        str | None, typer.Option(help="The graphs to check, such as fp32,int8. By default all.")
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Also write the report here.")
    ] = None,
    fixtures: Fixtures = "standard",
    max_mean: MaxMean = None,
    max_p95: MaxP95 = None,
    max_worst: MaxWorst = None,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
) -> None:
    """Check that an export decides as its source does. Exits 1 on drift, 2 if it cannot tell."""
    from jevref.manifest import MANIFEST_FILE
    from jevref_verify import gate

    refuse_overwriting(json_file, Path(fixtures), Path(export, MANIFEST_FILE))
    with write_aside(json_file) if json_file else nullcontext() as stream:
        report = gate.verify(
            model,
            export,
            precisions=None if precision is None else split_list(precision),
            fixtures=fixtures,
            limits={"mean": max_mean, "p95": max_p95, "worst": max_worst},
            family=family,
            revision=revision,
            subfolder=subfolder,
        )
        report.show()
        if stream:
            print(json.dumps(report.to_dict(), indent=2), file=stream)
    if not report:
        raise typer.Exit(options.FAILED)
