"""The gate: does an export still decide as its source does?"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jevref_verify.gate import verify

__all__ = ["verify"]


def __getattr__(name: str) -> object:
    # Imported on first use, since the command loads this package just to show its help.
    if name != "verify":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.gate").verify
