"""`jevref models` and `jevref info`."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from jevref.cli import options


def models(
    family: Annotated[str | None, typer.Option(help="List only this family's.")] = None,
) -> None:
    """List the published checkpoints, with alias, size and licence."""
    from jevref.catalogue import catalogue
    from jevref.cli.display import show_table
    from jevref.families import family_named

    wanted = family and family_named(family).name
    listed = [asdict(one) for one in catalogue() if wanted in (None, one.family)]
    if not sys.stdout.isatty():
        for one in listed:
            print(json.dumps(one))
        return
    columns = ["family", "alias", "repository", "parameters", "licence"]
    show_table(columns, [[one[column] for column in columns] for one in listed])


def info(
    model: options.Model,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
) -> None:
    """Show a model's family, torso, limits and calibration. Each comes with its source."""
    from jevref.cli.display import show_table
    from jevref.facts import facts_about

    facts = facts_about(model, family, revision, subfolder)
    if sys.stdout.isatty():
        show_table(
            ["", "value", "from"], [[name, *asdict(one).values()] for name, one in facts.items()]
        )
    else:
        print(json.dumps({name: asdict(one) for name, one in facts.items()}))
