"""The `jevref` command. Command modules import their heavy dependencies only when they run."""

import errno
import logging
import signal
import sys
import traceback
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer

from jevref.cli.bench import bench
from jevref.cli.decide import decide
from jevref.cli.inspect import info, models
from jevref.cli.options import COULD_NOT_RUN
from jevref.cli.research import calibrate, evaluate, finetune
from jevref.cli.serve import serve
from jevref.errors import JevrefError


def main() -> None:
    logger = logging.getLogger("jevref")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Unwind, so that whatever was written aside is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        command: Any = typer.main.get_command(_app())
        command.rich_markup_mode = None  # for the list of commands alone: rich doubles its time
        command(prog_name="jevref")
    except (JevrefError, OSError, MemoryError) as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    except Exception:
        traceback.print_exc()  # a fault in jevref itself, which must not pass for drift
        sys.exit(COULD_NOT_RUN)


def _app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for command in (decide, serve, evaluate, calibrate, finetune, bench, info, models):
        app.command()(command)
    for point in sorted(entry_points(group="jevref.commands"), key=lambda point: point.name):
        app.command(point.name)(point.load())
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jevref {version('jevref')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Run typed-decision models, export them to ONNX, and check that the export still agrees."""


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use a smaller model or shorter requests."
    if not isinstance(error, OSError) or error.errno is None:
        return str(error)
    where = error.filename or "the output"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full: cannot write {where}. Free some space, or write to another disk."
    return f"{where}: {error.strerror}. Check the path."
