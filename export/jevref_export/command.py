"""`jevref export`."""

from pathlib import Path
from typing import Annotated

import typer

from jevref.cli import options
from jevref_verify import command as gate


def export(
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="A new or empty folder, or an earlier export.")
    ],
    model: Annotated[
        str | None,
        typer.Argument(metavar="MODEL", help="A folder, an alias or a hub id; or see --config."),
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="Any of fp32 (default),fp16,int8,q8,q4,q4f16.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="native (default), or web: the family's published layout.")
    ] = None,
    split: Annotated[
        bool, typer.Option("--split", help="For the web: Laya's or Vega's layout in parts.")
    ] = False,
    text_only: Annotated[
        bool, typer.Option("--text-only", help="Leave out the vision tower.")
    ] = False,
    temperatures: Annotated[
        Path | None, typer.Option(metavar="FILE", help="From `jevref calibrate`, to build in.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A YAML recipe, or an export to replay. Flags win."),
    ] = None,
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Requests to calibrate on, not the bundled ones."),
    ] = None,
    max_raised: Annotated[
        float | None,
        typer.Option(help="The share of the weights that may get a higher precision: 0.15."),
    ] = None,
    licence: Annotated[
        str | None, typer.Option(help="For the model card, if the source's does not give it.")
    ] = None,
    verify: Annotated[
        bool, typer.Option(help="Run the gate, or mark the graphs unverified.")
    ] = True,
    fixtures: gate.Fixtures = None,
    probes: gate.Probes = True,
    max_mean: gate.MaxMean = None,
    max_p95: gate.MaxP95 = None,
    max_worst: gate.MaxWorst = None,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
    base: options.Base = None,
) -> None:
    """Export a checkpoint to ONNX. A graph that fails the gate is withheld, with exit status 1."""
    from jevref_export import pipeline

    outcome = pipeline.export(
        model,
        output,
        config=config,
        target=target,
        split=split or None,
        text_only=text_only or None,
        temperatures=temperatures,
        precisions=options.split_list(precision),
        calibration=calibration,
        max_raised=max_raised,
        verify=verify,
        fixtures=fixtures,
        probes=probes,
        limits={"mean": max_mean, "p95": max_p95, "worst": max_worst},
        licence=licence,
        family=family,
        revision=revision,
        subfolder=subfolder,
        base=base,
    )
    if outcome.report is not None:
        gate.show(outcome.report)
    if outcome.withheld:
        raise typer.Exit(options.FAILED)
