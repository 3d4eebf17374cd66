"""jev-web's two layouts: a torso that pools, or an embedding and a decoder; then the engine."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jevref.backends import by_row
from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, validated
from jevref.families.vega.settings import CONFIG_FILE, Adapter, VegaConfig, VegaSettings
from jevref.packing import stack
from jevref.plan import Arrays, Row
from jevref.settings import Sourced
from jevref.tokenizer import Tokenizer
from jevref.web import Graphs, Origin, Published, WebLayout, padded_rows, pooling

_SPLIT_FILE = "vega_web.json"


def taps_of(side: Mapping[str, Any]) -> list[int]:
    return sorted({*side["feature_layers"], *side["option_layers"]})


def _pool(rows: Sequence[Row], chunks: int) -> NDArray[np.float32]:
    """[rows, 3 + options + chunks, length]"""
    widest, length = max(len(row.spans["options"]) for row in rows), max(map(len, rows))

    def spans(row: Row, name: str, count: int) -> list[range]:
        return [*row.spans[name], *[range(0)] * (count - len(row.spans[name]))]

    sizes = {"features": 3, "options": widest, "chunks": chunks}
    return np.stack(
        [pooling([s for one in sizes.items() for s in spans(row, *one)], length) for row in rows]
    )


def _run(rows: Sequence[Row], graphs: Graphs, published: Published[VegaSettings]) -> list[Arrays]:
    pool = _pool(rows, published.settings.memory_chunks)
    pooled = graphs["torso"](padded_rows(rows) | {"pool": pool})["pooled"]
    return _run_engine(rows, pooled, graphs, published, split=False)


def _run_split(
    rows: Sequence[Row], graphs: Graphs, published: Published[VegaSettings]
) -> list[Arrays]:
    lines = []
    for row in rows:
        inputs = padded_rows([row])
        embedded = graphs["embed"]({"input_ids": inputs.pop("input_ids")})["inputs_embeds"]
        positions = np.tile(np.arange(len(row)), (3, 1, 1))
        taps = graphs["decoder"]({"inputs_embeds": embedded, **inputs, "position_ids": positions})
        hidden = np.stack([taps[f"h{layer}"] for layer in taps_of(published.side)], axis=1)
        pooled = _pool([row], published.settings.memory_chunks)[:, None] @ hidden
        lines += _run_engine([row], pooled, graphs, published, split=True)
    return lines


def _run_engine(
    rows: Sequence[Row],
    pooled: NDArray[Any],
    graphs: Graphs,
    published: Published[VegaSettings],
    split: bool,
) -> list[Arrays]:
    """`pooled` is [rows, taps, 3 + options + chunks, width]."""
    settings, taps = published.settings, taps_of(published.side)
    features, options = (
        [taps.index(one) for one in published.side[f"{key}_layers"]]
        for key in ("feature", "option")
    )
    present = stack([range(len(row.spans["options"])) for row in rows])[1]
    end = 3 + present.shape[1]
    by_option = pooled[:, options, 3:end].transpose(0, 2, 1, 3)  # [rows, options, layers, width]
    chunks = np.array([len(row.spans["chunks"]) for row in rows])
    inputs = {
        "feats": pooled[:, features, :3],
        "opts": by_option if split or len(options) > 1 else by_option[:, :, 0],
        "opt_mask": present,
        "qtype": np.array([row.values["type"][0] for row in rows], np.int64),
        "chunks": pooled[:, features[-1], end:],
        "chunk_mask": np.arange(settings.memory_chunks) < chunks[:, None],
    }
    if settings.installed and published.ours:
        inputs["gate_modes"] = np.array([settings.gate_modes], np.int64)
    elif settings.installed and settings.adapters != "auto":
        raise CheckpointError(
            f"This engine graph has its adapters fixed. Leave out adapters={settings.adapters!r}."
        )
    outputs = graphs["engine"]({name: np.ascontiguousarray(one) for name, one in inputs.items()})
    names = ["logits", "kinetic", "nearest", *["gates"] * bool(settings.installed)]
    return by_row(
        {"steps": outputs["steps_used"], **{name: outputs[name] for name in names}}, len(rows)
    )


def _read(files: Checkpoint, name: str, tokenizer: Tokenizer) -> dict[str, Any]:
    saved, listed = VegaConfig.read(files, name), files.json(name).get("adapters") or []
    # The graph holds the adapters' weights, so their rank and alpha are of no further use.
    known = {"rank": 1, "alpha": 1, "gate_trained": True}
    adapters = [
        validated(Adapter, known | one if isinstance(one, dict) else one, f"{files}/{name}")
        for one in listed
    ]
    return saved.settings() | {
        "position_limit": saved.max_len,
        "bos_ids": [],
        "installed": Sourced(adapters, f"{name}: adapters")
        if "adapters" in files.json(name)
        else [],
    }


def _config(origin: Origin[VegaSettings]) -> dict[str, Any]:
    adapters = [one.model_dump(mode="json") for one in origin.settings.installed]
    return origin.json(CONFIG_FILE) | {"adapters": adapters}


LAYOUTS = [
    WebLayout(
        graphs={"torso": "onnx/torso{}.onnx", "engine": "onnx/engine.onnx"},
        side_files=(CONFIG_FILE,),
        detect=lambda files, _: files.has(CONFIG_FILE),
        read=_read,
        write=lambda origin: {CONFIG_FILE: _config(origin), "config.json": origin.config},
        run=_run,
        weights_suffix=".data",
        file_list=True,
    ),
    WebLayout(
        graphs={"embed": "embed{}.onnx", "decoder": "decoder{}.onnx", "engine": "engine.onnx"},
        side_files=(_SPLIT_FILE,),
        detect=lambda files, _: files.has(_SPLIT_FILE),
        read=_read,
        write=lambda origin: {_SPLIT_FILE: _config(origin)},
        run=_run_split,
        folder="v2",
        split=True,
        weights_suffix=".data",
    ),
]
