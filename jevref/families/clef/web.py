"""jev-web's layout: one row, pooling matrices for its spans, and equal slots for the questions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.families.clef.settings import CONFIG_FILE, WINDOW, ClefSettings
from jevref.plan import Arrays, Row
from jevref.settings import ConfigFile, Sourced
from jevref.tokenizer import Tokenizer
from jevref.web import Graphs, Origin, Published, SideFiles, WebLayout, padded_rows, pooling

_FILE = "clef_config.json"


class _Config(ConfigFile):
    max_len: PositiveInt = WINDOW
    max_state_tokens: PositiveInt | None = None


def _run(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    lines = []
    for row in rows:
        counts, length = np.bincount(row.values["owners"]), len(row)
        used = (np.arange(counts.max()) < counts[:, None]).flatten()  # [questions * widest]
        options = np.zeros((len(used), length), np.float32)
        options[used] = pooling(row.spans["options"], length)
        inputs: Arrays = {
            **padded_rows([row]),
            "pool_global": pooling([range(length - 1, length)], length)[None],
            "pool_question": pooling(row.spans["questions"], length)[None],
            "pool_option": options[None],
            "type_ids": np.array(row.values["types"], np.int64),
            "slot_question": np.arange(len(counts)).repeat(counts.max()),
            "opt_mask": used,
        }
        lines.append({"logits": graphs["model"](inputs)["logits"][0, used]})
    return lines


def _read(files: Checkpoint, name: str, _: Tokenizer) -> dict[str, Any]:
    saved = _Config.read(files, name)
    return {
        "max_length": saved.source("max_len"),
        "position_limit": saved.max_len,
        "max_state_tokens": Sourced(saved.max_state_tokens, name),
    }


def _write(origin: Origin[ClefSettings]) -> SideFiles:
    own = {
        "max_len": origin.settings.max_length,
        "max_state_tokens": origin.settings.max_state_tokens,
        "head": origin.json(CONFIG_FILE),
        "source": origin.checkpoint.label,
    }
    return {_FILE: own, "config.json": origin.config}


LAYOUTS = [
    WebLayout(
        graphs={"model": "onnx/clef_text{}.onnx"},
        side_files=(_FILE,),
        detect=lambda files, _: files.has(_FILE),
        read=_read,
        write=_write,
        run=_run,
        weights_suffix=".data",
        file_list=True,
    )
]
