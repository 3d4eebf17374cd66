"""`jevref evaluate`, `jevref calibrate` and `jevref finetune`."""

import json
import logging
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jevref.cli import data, options
from jevref.extras import require_extra
from jevref.files import path_aside, refuse_overwriting, write_aside

if TYPE_CHECKING:
    from jevref.research.metrics import Figure

logger = logging.getLogger("jevref")

Seed = Annotated[int, typer.Option(min=0, help="For every random draw.")]
_METRICS = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "brier": "Brier",
    "calibration_error": "cal. error",
}


def _training(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Training")


def evaluate(
    models: options.Models,
    input_file: data.LabelledInput,
    questions_file: data.Questions = None,
    state_column: data.StateColumn = None,
    label_column: data.LabelColumn = None,
    encoding: data.Encoding = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The diagrams, as .png, .svg or .pdf.")
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Every figure.")
    ] = None,
    seed: Seed = 0,
    precision: options.Precisions = None,
    device: options.Device = None,
    provider: options.Provider = None,
    dtype: options.Dtype = None,
    calibration: options.Calibration = None,
) -> None:
    """Measure accuracy and calibration on labelled rows. Several models go side by side."""
    require_extra("research", "jevref evaluate")
    from jevref.cli.display import show_table
    from jevref.research import evaluate as evaluation
    from jevref.research import plots
    from jevref.variants import variants_of

    rows = data.labelled(input_file, questions_file, state_column, label_column, encoding)
    variants = variants_of(models, options.split_list(precision), device, provider, dtype)
    for output in (plot, json_file):
        refuse_overwriting(output, input_file, questions_file, Path(calibration or ""))
    with ExitStack() as stack:
        picture = plot and stack.enter_context(path_aside(plots.checked(plot)))
        stream = json_file and stack.enter_context(write_aside(json_file))
        found = evaluation.evaluate(variants, rows, seed, calibration)
        records = [
            {"model": name, **asdict(one)} for name, each in found.models.items() for one in each
        ]
        if picture:
            plots.draw(found.models, picture)
        if stream:
            print(
                json.dumps({"refused_rows": found.refused, "results": records}, indent=2),
                file=stream,
            )
    if sys.stdout.isatty():
        listed = [(name, one) for name, each in found.models.items() for one in each]
        cells = [
            [name, one.type, one.questions, *map(_shown, one.metrics.values())]
            for name, one in listed
        ]
        show_table(["model", "type", "n", *_METRICS.values()], cells)
        print("\nAccuracy on the most confident share of the questions:")
        shares = [f"{share:.0%}" for share in listed[0][1].coverage]
        cells = [
            [name, one.type, *(f"{a:.3f}" for a in one.coverage.values())] for name, one in listed
        ]
        show_table(["model", "type", *shares], cells)
    else:
        print(*map(json.dumps, records), sep="\n")
    if found.refused:
        raise typer.Exit(options.FAILED)


def calibrate(
    model: options.Model,
    input_file: data.LabelledInput,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The temperatures, as JSON.")],
    questions_file: data.Questions = None,
    state_column: data.StateColumn = None,
    label_column: data.LabelColumn = None,
    encoding: data.Encoding = None,
    held_out: Annotated[
        float, typer.Option(help="The share of the rows that judge the fit.")
    ] = 0.3,
    seed: Seed = 0,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
    precision: options.Precision = None,
    device: options.Device = None,
    provider: options.Provider = None,
    dtype: options.Dtype = None,
) -> None:
    """Fit a temperature for each type of question. Rows that are held out judge it."""
    require_extra("research", "jevref calibrate")
    from jevref.cli.display import show_table
    from jevref.loading import load
    from jevref.research import calibrate as calibration

    rows = data.labelled(input_file, questions_file, state_column, label_column, encoding)
    refuse_overwriting(output, input_file, questions_file)
    found_by: dict[str, Any] = {"family": family, "revision": revision, "subfolder": subfolder}
    with write_aside(output) as stream:
        decider = load(
            model, **found_by, precision=precision, device=device, provider=provider, dtype=dtype
        )
        fits, refused = calibration.calibrate(decider, rows, held_out, seed)
        print(json.dumps(calibration.file_content(fits), indent=2), file=stream)
    if sys.stdout.isatty():
        cells = [
            [
                fit.type,
                when,
                f"{fit.temperature:.3f}" if when == "after" else "its own",
                fit.held_out,
                *map(_shown, figures.values()),
            ]
            for fit in fits
            for when, figures in [("before", fit.before), ("after", fit.after)]
        ]
        show_table(["type", "", "temperature", "held out", *_METRICS.values()], cells)
    else:
        print(*(json.dumps(asdict(fit)) for fit in fits), sep="\n")
    if refused:
        raise typer.Exit(options.FAILED)


def finetune(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A checkpoint, or a bare torso.")],
    input_file: data.LabelledInput,
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the checkpoint.")],
    questions_file: data.Questions = None,
    state_column: data.StateColumn = None,
    label_column: data.LabelColumn = None,
    encoding: data.Encoding = None,
    family: Annotated[
        str | None, typer.Option(help="For a bare torso: laya, kev or strands.")
    ] = None,
    epochs: Annotated[int, _training("Passes over the rows.")] = 3,
    batch_size: Annotated[int, _training("Rows in a step.")] = 8,
    learning_rate: Annotated[float, _training("Of the head.")] = 1e-4,
    lora_rank: Annotated[int, _training("Train a LoRA of this rank too. 0 is none.")] = 0,
    lora_learning_rate: Annotated[float, _training("Of the LoRA.")] = 1e-3,
    validation: Annotated[float, _training("The share of the rows that pick the epoch.")] = 0.1,
    shuffle_options: Annotated[bool, _training("Show each choice's options in new orders.")] = True,
    seed: Seed = 0,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Leave any GPU unused.")] = False,
) -> None:
    """Train a decision head, and a LoRA if asked. Run it again to resume after an interruption."""
    require_extra("research", "jevref finetune")
    rows = data.labelled(input_file, questions_file, state_column, label_column, encoding)

    from jevref.research import finetune as finetuning
    from jevref.research.training import Schedule

    rates = {"learning_rate": learning_rate, "lora_learning_rate": lora_learning_rate}
    schedule = Schedule(
        epochs,
        batch_size,
        **rates,
        lora_rank=lora_rank,
        validation=validation,
        shuffle_options=shuffle_options,
        seed=seed,
    )
    ended = finetuning.finetune(
        model,
        rows,
        output,
        schedule,
        family=family,
        revision=revision,
        subfolder=subfolder,
        cpu=cpu,
    )
    print(*(json.dumps(asdict(epoch)) for epoch in ended), sep="\n")
    logger.info("Wrote %s. Its temperatures are 1: fit them with `jevref calibrate`.", output)


def _shown(figure: "Figure") -> str:
    return f"{figure.value:.3f} [{figure.low:.3f}, {figure.high:.3f}]"
