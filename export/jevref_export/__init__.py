"""Export to ONNX: tracing, fusion and quantisation, behind the gate."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jevref_export.pipeline import export

__all__ = ["export"]


def __getattr__(name: str) -> object:
    # Imported on first use, since the command loads this package just to show its help.
    if name != "export":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.pipeline").export
