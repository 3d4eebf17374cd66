"""What the commands have in common."""

from typing import Annotated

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
Provider = Annotated[
    str | None,
    typer.Option(
        help="The execution provider for an export, such as cuda.",
        rich_help_panel="Running the model",
    ),
]
