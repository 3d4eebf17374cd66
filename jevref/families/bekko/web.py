"""The maker's layout: prefixes and candidates apart, a logit for each task, and no weights file."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from pydantic import PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.families.bekko.settings import MODULE_FOLDER, BekkoSettings
from jevref.packing import Layout, stack
from jevref.plan import Arrays, Row
from jevref.settings import ConfigFile, Sourced
from jevref.tokenizer import Tokenizer
from jevref.web import Graphs, Origin, Published, SideFiles, WebLayout

_FILE, _POSITIONS = "manifest.json", 7999


class _Manifest(ConfigFile):
    format_version: int = 1
    tasks: list[str]
    query_length: PositiveInt = 4096
    document_length: PositiveInt = 2048
    cls_token_id: int
    sep_token_id: int


def _run(rows: Sequence[Row], graphs: Graphs, _: Published[Any]) -> list[Arrays]:
    prefixes = {
        prefix: number for number, prefix in enumerate({row.segments[0]: 0 for row in rows})
    }
    inputs: Arrays = {}
    inputs["prefix_ids"], inputs["prefix_mask"] = stack(list(prefixes))
    inputs["doc_ids"], inputs["doc_mask"] = stack([row.segments[1] for row in rows])
    inputs["owners"] = np.array([prefixes[row.segments[0]] for row in rows], np.int64)
    logits = graphs["model"](inputs)["logits"]
    return [
        {"logits": line[list(row.values["task"])]} for row, line in zip(rows, logits, strict=True)
    ]


def _read(files: Checkpoint, name: str, tokenizer: Tokenizer) -> dict[str, Any]:
    saved = _Manifest.read(files, name)
    saved.require("format_version", 1)
    tokens = {"cls_token": saved.cls_token_id, "sep_token": saved.sep_token_id}
    return {
        "max_length": _POSITIONS,
        "position_limit": _POSITIONS,
        "prefix_layout": "instruction_state",
        "max_prefix_length": saved.source("query_length"),
        "max_candidate_length": saved.source("document_length"),
        "tasks": saved.source("tasks"),
        **{
            role: Sourced(tokenizer.token(one), f"{name}: {role}_id")
            for role, one in tokens.items()
        },
    }


def _write(origin: Origin[BekkoSettings]) -> SideFiles:
    settings, token_id = origin.settings, origin.tokenizer.token_id
    manifest = {
        "format_version": 1,
        "tasks": settings.tasks,
        "query_length": settings.max_prefix_length,
        "document_length": settings.max_candidate_length,
        "cls_token_id": token_id(settings.cls_token),
        "sep_token_id": token_id(settings.sep_token),
        "pad_token_id": origin.config.get("pad_token_id") or 0,
    }
    return {_FILE: manifest}


def _name_the_graph(graphs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """jev-web loads the one graph that the manifest names: the most exact."""
    file, about = next(iter(graphs.items()))
    return {
        "model_file": PurePosixPath(file).name,
        "model_bytes": about["bytes"],
        "model_sha256": about["sha256"],
    }


LAYOUTS = [
    WebLayout(
        graphs={"model": "model{}.onnx"},
        side_files=(_FILE,),
        detect=lambda _, side: "document_length" in side,
        read=_read,
        write=_write,
        run=_run,
        folder="onnx_browser",
        weights_suffix=None,
        layout=Layout(packed=True, causal=False),
        tokenizer_folder=f"{MODULE_FOLDER}/tokenizer",
        about_graphs=_name_the_graph,
    )
]
