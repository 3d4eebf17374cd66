"""onnx-community's layout: one row, in which `seg` numbers the spans."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jevref.checkpoint import Checkpoint
from jevref.families.open_jev.settings import (
    CONFIG_FILE,
    POSITION_LIMIT,
    OpenJevConfig,
    OpenJevSettings,
)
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


def _run(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    lines = []
    for row in rows:
        numbers, options = np.full((1, len(row)), -1), len(row.spans["options"])
        for number, span in enumerate([*row.spans["options"], *row.spans["questions"]]):
            numbers[0, span.start : span.stop] = number
        pairs = {
            "pair_q": options + np.array([row.values["owners"]]),
            "pair_opt": np.arange(options)[None],
        }
        lines.append(
            {"logits": graphs["model"](padded_rows([row]) | {"seg": numbers, **pairs})["logits"][0]}
        )
    return lines


def _read(files: Checkpoint, name: str, _: Tokenizer) -> dict[str, Any]:
    content = files.json(name) if files.has(name) else {}
    saved = OpenJevConfig.read(
        files, name, content.get("open_jev", {}) if name == "config.json" else content
    )
    fields = saved.settings() | {"position_limit": POSITION_LIMIT}
    return fields if "temperature" in saved.model_fields_set else fields | {"temperature": 1.05}


def _write(origin: Origin[OpenJevSettings]) -> SideFiles:
    settings = origin.settings
    keys = {
        "temperature": shared_temperature(settings),
        "max_state_tokens": settings.max_state_tokens,
        "max_len": settings.max_length,
    }
    return {
        CONFIG_FILE: origin.json(CONFIG_FILE) | keys,
        "config.json": origin.config | {"open_jev": keys},
    }


def _detect(files: Checkpoint, side: Mapping[str, Any]) -> bool:
    if files.has(CONFIG_FILE) or "open_jev" in side:
        return True
    return (
        side.get("model_type") == "deberta-v2"
        and b"[OPT]" in files.path("tokenizer.json").read_bytes()
    )


LAYOUTS = [
    WebLayout(
        graphs={"model": "onnx/model{}.onnx"},
        side_files=(CONFIG_FILE, "config.json"),
        detect=_detect,
        read=_read,
        write=_write,
        run=_run,
        q8_suffix="_quantized",
    )
]
