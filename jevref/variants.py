"""Several models, and each graph of those that are exports, for commands that compare them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.errors import JevrefError
from jevref.exports import open_export
from jevref.families import detect_family


@dataclass(frozen=True)
class Variant:
    model: str
    label: str  # without the path to it
    options: dict[str, Any]  # for `load`

    def __str__(self) -> str:
        detail = self.options.get("precision") or self.options.get("dtype")
        return f"{self.model} ({detail})" if detail else self.model


def variants_of(
    models: Sequence[str],
    precisions: Sequence[str] | None = None,
    device: str | None = None,
    provider: str | None = None,
    dtype: str | None = None,
    found_by: Mapping[str, str | None] | None = None,
    every_graph: bool = True,
) -> list[Variant]:
    """A model that is missing is found here, before any of them runs.

    Without `precisions`, an export gives every graph, or else its most exact.
    """
    variants, found_by = [], found_by or {}
    for model in models:
        checkpoint = Checkpoint.open(
            model, found_by.get("revision"), found_by.get("subfolder") or ""
        )
        if export := open_export(checkpoint, found_by.get("family")):
            wanted = precisions or (every_graph and list(export.graphs)) or [export.choose(None)]
            running = [{"precision": export.choose(name), "provider": provider} for name in wanted]
        else:
            if not found_by.get("family"):
                detect_family(checkpoint)
            running = [{"dtype": dtype}]
        variants += [
            Variant(model, checkpoint.label, {**found_by, **one, "device": device})
            for one in running
        ]
    for name, given in [("precision", precisions), ("provider", provider), ("dtype", dtype)]:
        if given and not any(name in variant.options for variant in variants):
            kind = "checkpoints" if name == "dtype" else "exports"
            raise JevrefError(f"{name} applies to {kind}, and none is named. Leave it out.")
    return variants
