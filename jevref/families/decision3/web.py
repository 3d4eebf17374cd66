"""jev-web's layout: a torso on rows that are padded on the left, and the readout apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.decision3.settings import CONFIG_FILE, Decision3Settings, DecisionConfig
from jevref.plan import Arrays, Row
from jevref.tokenizer import Tokenizer
from jevref.web import (
    Graphs,
    Origin,
    Published,
    SideFiles,
    WebLayout,
    padded_rows,
    shared_temperature,
)

_JEV_WEB_LIMIT = 8192


def _run(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    last = graphs["torso"](padded_rows(rows, left=True))["last"]
    labels = [list(row.values["labels"]) for row in rows]
    logits = graphs["readout"](
        {"last": last, "counts": np.array(list(map(len, labels)), np.int64)}
    )["logits"]
    return [{"logits": line[own]} for line, own in zip(logits, labels, strict=True)]


def _read(files: Checkpoint, name: str, _: Tokenizer) -> dict[str, Any]:
    saved = DecisionConfig.read(files, name)
    saved.require("attention_mode", "noncausal_full_attention", "causal")
    return saved.settings(_JEV_WEB_LIMIT)


def _write(origin: Origin[Decision3Settings]) -> SideFiles:
    if origin.settings.attention_mode == "prefix_bidir":
        raise CheckpointError(
            f"{origin.checkpoint} has attention_mode 'prefix_bidir', and the published signature "
            "cannot say where the state ends. Use the native target."
        )
    own = origin.json(CONFIG_FILE)
    if not origin.settings.temperature_by_questions:
        own.pop("temperature_by_questions", None)
        own["temperature"] = shared_temperature(origin.settings)
    return {CONFIG_FILE: own, "config.json": origin.config}


LAYOUTS = [
    WebLayout(
        graphs={"torso": "onnx/torso{}.onnx", "readout": "onnx/readout.onnx"},
        side_files=(CONFIG_FILE,),
        detect=lambda _, side: str(side.get("format_id")).startswith("d3-"),
        read=_read,
        write=_write,
        run=_run,
        weights_suffix=".data",
        file_list=True,
    )
]
