"""The maker's layout: Laya's five inputs, with everything at the root and no file of settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from jevref.backends import by_row
from jevref.checkpoint import Checkpoint
from jevref.families.julia.settings import CONFIG_FILE, HEAD_MAX_LENGTH, JuliaSettings
from jevref.families.laya.settings import MARKER_TOKENS
from jevref.families.laya.web import POSITIONS, five_inputs
from jevref.plan import Arrays, Row
from jevref.tokenizer import Tokenizer, named_tokens
from jevref.web import Graphs, Origin, Published, SideFiles, WebLayout


def _detect(files: Checkpoint, side: Mapping[str, Any]) -> bool:
    """The maker's export has no file that names it, so its graph's names must tell."""
    if side or not files.has("model.onnx.data"):
        return bool(side)
    graph = files.path("model.onnx").read_bytes()
    return b"marker_pos" in graph and b"act_logits" not in graph


def _read(files: Checkpoint, name: str, tokenizer: Tokenizer) -> dict[str, Any]:
    limits = {
        "max_length": POSITIONS,
        "position_limit": POSITIONS,
        "head_max_length": HEAD_MAX_LENGTH,
    }
    return limits | named_tokens(files, tokenizer, *MARKER_TOKENS)


def _write(origin: Origin[JuliaSettings]) -> SideFiles:
    return {CONFIG_FILE: origin.json(CONFIG_FILE), "config.json": origin.config}


def _run(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    return by_row({"logits": graphs["model"](five_inputs(rows))["logits"]}, len(rows))


LAYOUTS = [
    WebLayout(
        graphs={"model": "model{}.onnx"},
        side_files=(CONFIG_FILE,),
        detect=_detect,
        read=_read,
        write=_write,
        run=_run,
        q8_suffix="_quantized",
        weights_suffix=".data",
        tokenizer_folder="tokenizer",
    )
]
