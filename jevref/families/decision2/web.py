"""onnx-community's layout, which has Strands' signature."""

from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.families.decision2.settings import Decision2Settings
from jevref.settings import ConfigFile
from jevref.tokenizer import Tokenizer
from jevref.web import Origin, SideFiles, WebLayout, run_pointer

_JEV_WEB_LIMIT = 8192


class _Block(ConfigFile):
    score_bias: dict[int, list[float]] | None = None


def _read(files: Checkpoint, name: str, _: Tokenizer) -> dict[str, Any]:
    block = _Block.read(files, name, files.json(name).get("decision2") or {})
    return {
        "max_length": _JEV_WEB_LIMIT,
        "position_limit": files.json(name).get("max_position_embeddings", _JEV_WEB_LIMIT),
        "temperature": 1.0,
        "score_offsets": block.source("score_bias", block.score_bias or {}),
    }


def _write(origin: Origin[Decision2Settings]) -> SideFiles:
    return {
        "config.json": origin.config | {"decision2": {"score_bias": origin.settings.score_offsets}}
    }


LAYOUTS = [
    WebLayout(
        graphs={"model": "onnx/model{}.onnx"},
        side_files=("config.json",),
        detect=lambda _, side: "decision2" in side or side.get("model_type") == "decision2",
        read=_read,
        write=_write,
        run=run_pointer,
        q8_suffix="_quantized",
    )
]
