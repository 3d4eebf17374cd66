"""Typed decisions: a state and typed questions in, a distribution per question out."""

from importlib import import_module
from typing import TYPE_CHECKING

from jevref.errors import CheckpointError, JevrefError, NonFiniteError, RequestError
from jevref.questions import Choice, Noul, Score

if TYPE_CHECKING:
    from jevref.answers import Answer
    from jevref.decider import Decider
    from jevref.families import Family, register_family
    from jevref.loading import load
    from jevref.result import Result

__all__ = [
    "Answer",
    "CheckpointError",
    "Choice",
    "Decider",
    "Family",
    "JevrefError",
    "NonFiniteError",
    "Noul",
    "RequestError",
    "Result",
    "Score",
    "load",
    "register_family",
]

# Imported on first use, so that `jevref --help` does not wait for numpy and pydantic.
_HOMES = {
    "Answer": "answers",
    "Decider": "decider",
    "Family": "families",
    "Result": "result",
    "load": "loading",
    "register_family": "families",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'jevref' has no attribute {name!r}")
    return getattr(import_module(f"jevref.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
