"""What the commands have in common."""

from typing import Annotated, Any

import typer

# Exit statuses, beside 0.
FAILED = 1  # drift, or some requests refused
COULD_NOT_RUN = 2

_PANEL = "Finding the model"

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A folder, an alias or a hub id.", show_default=False)
]
Family = Annotated[
    str | None,
    typer.Option(help="Its family, if its files should not decide.", rich_help_panel=_PANEL),
]
Revision = Annotated[
    str | None, typer.Option(help="A branch, tag or commit on the hub.", rich_help_panel=_PANEL)
]
Subfolder = Annotated[
    str | None, typer.Option(help="Where it is in the repository.", rich_help_panel=_PANEL)
]
Base = Annotated[
    str | None, typer.Option(help="Another base for an adapter or head.", rich_help_panel=_PANEL)
]
Models = Annotated[
    list[str],
    typer.Argument(metavar="MODEL...", help="Folders, aliases or hub ids.", show_default=False),
]


def running(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Running the model")


Precision = Annotated[str | None, running("Which graph of an export to run.")]
Precisions = Annotated[
    str | None, running("An export's graphs, such as fp32,int8. By default all.")
]
Device = Annotated[str | None, running("A torch device, such as cuda, or auto.")]
DeviceMap = Annotated[str | None, running("auto spreads a large checkpoint over the GPUs.")]
Provider = Annotated[str | None, running("The execution provider for an export, such as cuda.")]
Dtype = Annotated[str | None, running("fp32, bf16 or fp16, for a checkpoint.")]
MaxLength = Annotated[int | None, running("Tokens in one row.")]
Truncate = Annotated[bool, running("Cut text that is too long, or refuse it.")]
Calibration = Annotated[str | None, running("A file of temperatures, from `jevref calibrate`.")]


def split_list(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip().lower() for name in names.split(",")]
