"""onnx-community's one graph with five inputs, and jev-web's encoder and head."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jevref.backends import by_row
from jevref.checkpoint import Checkpoint
from jevref.families.laya.settings import CONFIG_FILE, MARKER_TOKENS, AgentConfig, LayaSettings
from jevref.packing import stack
from jevref.plan import Arrays, Row
from jevref.questions import QUESTION_TYPES
from jevref.tokenizer import Tokenizer, named_tokens
from jevref.web import Graphs, Origin, Published, SideFiles, WebLayout, padded_rows

POSITIONS = 8192


def five_inputs(rows: Sequence[Row]) -> Arrays:
    positions, present = stack([row.reads["markers"] for row in rows])
    # A graph that looks for the two likeliest options needs two slots.
    lacking = [(0, 0), (0, max(2 - positions.shape[1], 0))]
    return padded_rows(rows) | {
        "marker_pos": np.pad(positions, lacking),
        "marker_mask": np.pad(present, lacking),
        "qtype": np.array([row.values["type"][0] for row in rows], np.int64),
    }


def _run(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    outputs = graphs["model"](five_inputs(rows))
    return by_row({name: outputs[name] for name in ("logits", "act_logits")}, len(rows))


def _run_split(rows: Sequence[Row], graphs: Graphs, published: Published[Any]) -> list[Arrays]:
    inputs = five_inputs(rows)
    inputs["hidden"] = graphs["encoder"](padded_rows(rows))["hidden"]
    del inputs["input_ids"]
    step, lines = len(rows) if published.ours else 1, []  # the published head takes only one row
    for start in range(0, len(rows), step):
        outputs = graphs["head"]({name: one[start : start + step] for name, one in inputs.items()})
        lines += by_row({name: outputs[name] for name in ("logits", "act_logits")}, step)
    return lines


def _read(files: Checkpoint, name: str, tokenizer: Tokenizer) -> dict[str, Any]:
    content = files.json(name) if files.has(name) else {}
    agent = AgentConfig.read(
        files, name, content.get("laya", {}) if name == "config.json" else content
    )
    limit = {"position_limit": content.get("max_position_embeddings", POSITIONS)}
    return agent.settings() | named_tokens(files, tokenizer, *MARKER_TOKENS) | limit


def _agent_keys(settings: LayaSettings) -> dict[str, Any]:
    return {
        "max_len": settings.max_length,
        "head_max_len": settings.head_max_length,
        "temperature": [settings.temperature[kind] for kind in QUESTION_TYPES],
        "temperature_by_options": settings.temperature_by_options,
    }


def _write(origin: Origin[LayaSettings]) -> SideFiles:
    return {"config.json": origin.config | {"laya": _agent_keys(origin.settings)}}


def _write_split(origin: Origin[LayaSettings]) -> SideFiles:
    return {CONFIG_FILE: origin.json(CONFIG_FILE) | _agent_keys(origin.settings)}


LAYOUTS = [
    WebLayout(
        graphs={"model": "onnx/model{}.onnx"},
        side_files=("config.json",),
        detect=lambda _, side: "laya" in side,
        read=_read,
        write=_write,
        run=_run,
        q8_suffix="_quantized",
        tokenizer_folder="tokenizer",
    ),
    WebLayout(
        graphs={"encoder": "encoder{}.onnx", "head": "head{}.onnx"},
        side_files=(CONFIG_FILE,),
        detect=lambda files, _: files.has(CONFIG_FILE),
        read=_read,
        write=_write_split,
        run=_run_split,
        folder="v1",
        split=True,
        weights_suffix=".data",
        tokenizer_folder="tokenizer",
    ),
]
