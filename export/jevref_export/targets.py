"""What an export is laid out for. This is the native target: jevref's own inputs and files."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from jevref.decider import Decider
from jevref.extras import has_extra
from jevref.manifest import MAIN_PART, VISION_PART, Graph, Manifest, Part, Web
from jevref.packing import Layout
from jevref.settings import Vision
from jevref_export.trace import trace, trace_tower

logger = logging.getLogger("jevref")


class Target:
    layout: Layout
    web: Web | None = None
    vision: Vision | None = None
    # The parts that stay in fp32, and that every precision shares.
    exact_parts: tuple[str, ...] = ()

    def files(self, precision: str) -> Graph:
        raise NotImplementedError

    def trace(self) -> dict[str, ir.Model]:
        """A graph for each part, for the precisions to rewrite."""
        raise NotImplementedError

    def finished(self, part: str, model: ir.Model) -> ir.Model:
        """A rewritten part as it is saved."""
        return model

    def write_side_files(self, draft: Path) -> None:
        """Those that the graphs need in order to answer, beside the tokenizer."""

    def describe_graphs(self, draft: Path, manifest: Manifest) -> None:
        """Note what is known only of the graphs that passed."""


class NativeTarget(Target):
    def __init__(self, decider: Decider, text_only: bool) -> None:
        self._decider, self.layout = decider, decider.backend.layout
        if vision := None if text_only else decider.info.settings.vision:
            if vision.kind == "qwen" and has_extra("images"):
                torso: Any = decider.module.torso
                self.vision, self.exact_parts = vision, (VISION_PART,)
                self.layout = replace(self.layout, image_width=torso.model.config.hidden_size)
            else:
                reason = (
                    "Pillow is not installed"
                    if vision.kind == "qwen"
                    else "Gemma's is not exported"
                )
                logger.warning("warning: the export will have no vision tower, as %s.", reason)

    def files(self, precision: str) -> Graph:
        file = "onnx/model.onnx" if precision == "fp32" else f"onnx/model_{precision}.onnx"
        if not self.vision:
            return Graph(file=file, weights=f"{file}_data")
        files = {MAIN_PART: file, VISION_PART: "onnx/vision.onnx"}
        return Graph(
            parts={part: Part(file=one, weights=[f"{one}_data"]) for part, one in files.items()}
        )

    def trace(self) -> dict[str, ir.Model]:
        tower = {VISION_PART: trace_tower(self._decider)} if self.vision else {}
        return {MAIN_PART: trace(self._decider, self.layout), **tower}
