"""`jevref export`."""

from pathlib import Path
from typing import Annotated

import typer

from jevref.cli import options
from jevref_verify import command as gate


def export(
    model: options.Model,
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="A new or empty folder, or an earlier export.")
    ],
    precision: Annotated[str, typer.Option(help="Any of fp32,int8.")] = "fp32",
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Requests to calibrate int8 on, not the bundled ones."),
    ] = None,
    max_raised: Annotated[
        float, typer.Option(help="The share of int8's weights that may stay in fp32.")
    ] = 0.15,
    verify: Annotated[
        bool, typer.Option(help="Run the gate, or mark the graphs unverified.")
    ] = True,
    fixtures: gate.Fixtures = "standard",
    max_mean: gate.MaxMean = None,
    max_p95: gate.MaxP95 = None,
    max_worst: gate.MaxWorst = None,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
) -> None:
    """Export a checkpoint to ONNX. A graph that fails the gate is withheld, with exit status 1."""
    from jevref_export import pipeline

    outcome = pipeline.export(
        model,
        output,
        precisions=gate.split_list(precision),
        calibration=calibration,
        max_raised=max_raised,
        verify=verify,
        fixtures=fixtures,
        limits={"mean": max_mean, "p95": max_p95, "worst": max_worst},
        family=family,
        revision=revision,
        subfolder=subfolder,
    )
    if outcome.report is not None:
        outcome.report.show()
    if outcome.withheld:
        raise typer.Exit(options.FAILED)
