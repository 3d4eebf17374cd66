"""onnx-community's layout: a state and its branches in one row, and a logit for every token."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.kev.prompt import DELIMITERS, MAX_ROW_TOKENS, MAX_STATE_TOKENS, RULES
from jevref.packing import Layout
from jevref.plan import Arrays, Row, Tokens
from jevref.settings import ConfigFile, Settings
from jevref.tokenizer import Tokenizer
from jevref.web import Graphs, Origin, Published, SideFiles, WebLayout, padded_rows

ROLES = ("state", "question", "option_start", "option_end", "decide")
_BY_ROLE = dict(zip(ROLES, DELIMITERS, strict=True))


class _Block(ConfigFile):
    delimiters: dict[str, str] = _BY_ROLE
    max_branch_tokens: int = 8192


def _run(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    packs: dict[Tokens, list[int]] = {}
    places = []
    for row in rows:
        state, branch = row.segments
        pack = packs.setdefault(state, list(state))
        places.append(
            (list(packs).index(state), np.array(row.reads["options"]) + len(pack) - len(state))
        )
        pack += branch
    logits = graphs["model"](padded_rows([Row((tuple(pack),)) for pack in packs.values()]))[
        "logits"
    ]
    return [{"logits": logits[pack, ends]} for pack, ends in places]


def _read(files: Checkpoint, name: str, _: Tokenizer) -> dict[str, Any]:
    block = _Block.read(files, name, files.json(name).get("kev") or {})
    block.require("delimiters", _BY_ROLE)
    return {
        "max_length": block.source("max_branch_tokens"),
        "position_limit": MAX_ROW_TOKENS,
        "temperature": 1.0,
    }


def _write(origin: Origin[Settings]) -> SideFiles:
    if "linear_attention" in origin.config.get("layer_types", ()):
        raise CheckpointError(
            f"{origin.checkpoint} is Kev on Qwen3.5. Kev's published signature keeps questions "
            "apart with a mask, which Gated DeltaNet layers cannot obey. Use the native target."
        )
    block = {
        "delimiters": _BY_ROLE,
        "delimiter_ids": dict(zip(ROLES, map(origin.tokenizer.token_id, DELIMITERS), strict=True)),
        "max_state_tokens": MAX_STATE_TOKENS,
        "max_branch_tokens": origin.settings.max_length,
        "max_options": RULES.choices[1],
    }
    return {"config.json": origin.config | {"kev": block}}


LAYOUTS = [
    WebLayout(
        graphs={"model": "onnx/model{}.onnx"},
        side_files=("config.json",),
        detect=lambda _, side: "kev" in side,
        read=_read,
        write=_write,
        run=_run,
        q8_suffix="_quantized",
        layout=Layout(packed=True, causal=True),
    )
]
