"""The families of decision model, and how one is found for a checkpoint."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from jevref.answers import Answer
from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.plan import Arrays, Plan
from jevref.request import Request
from jevref.rules import Rules
from jevref.settings import Settings
from jevref.tokenizer import Tokenizer

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Family(Generic[S]):
    """One kind of decision model. Only its `network` module may import torch."""

    name: str
    # Whether a checkpoint's files are this family's.
    detect: Callable[[Checkpoint], bool]
    settings: type[S]
    # Checked before the prompt sees a request.
    rules: Rules
    prompt: Callable[[Request, S, Tokenizer], Plan]
    # Gets one line of the network's outputs for each row of the plan, and of any follow-up.
    answer: Callable[[Request, Sequence[Arrays], S], dict[str, Answer]]
    # A module like `jevref.network.NetworkModule`, imported when torch is needed.
    network: str
    # The keywords of `decide` that reach the prompt as `request.options`.
    request_options: tuple[str, ...] = ()
    # The extras of an answer that are probabilities, which the gate holds to its limits too.
    probability_extras: tuple[str, ...] = ()
    # Tried only if no other family takes the checkpoint.
    last_resort: bool = False
    # A module like `jevref.training.TrainingModule`, if the family can be fine-tuned.
    training: str | None = None
    # A module with the LAYOUTS that browser runtimes expect, beside one named `signature`.
    web: str | None = None


@cache
def _registry() -> dict[str, Family[Any]]:
    folders = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    families = [import_module(f"{__name__}.{folder}").FAMILY for folder in folders]
    families += [point.load() for point in entry_points(group="jevref.families")]
    return {family.name: family for family in families}


def register_family(family: Family[Any]) -> None:
    """Make a family known to `load`, in place of any other of that name."""
    _registry()[family.name] = family


def all_families() -> list[Family[Any]]:
    return list(_registry().values())


def family_named(name: str) -> Family[Any]:
    if name not in _registry():
        raise CheckpointError(f"There is no family {name!r}. Use one of: {_names()}.")
    return _registry()[name]


def detect_family(checkpoint: Checkpoint) -> Family[Any]:
    for last_resort in (False, True):
        found = [
            family
            for family in _registry().values()
            if family.last_resort == last_resort and family.detect(checkpoint)
        ]
        if len(found) > 1:
            names = " and ".join(family.name for family in found)
            raise CheckpointError(f"{checkpoint} has the files of {names}. Name one as `family`.")
        if found:
            return found[0]
    files = sorted(checkpoint.names())
    shown = ", ".join(files[:12]) + (", ..." if len(files) > 12 else "")
    raise CheckpointError(
        f"{checkpoint} is not a checkpoint of a known family ({_names()}). It holds: "
        f"{shown or 'nothing'}. If it is incomplete, download it again; if the models are in "
        "subfolders, name one as `subfolder`."
    )


def _names() -> str:
    return ", ".join(sorted(_registry()))
