"""onnx-community's layout: padded rows, with the positions of the answer and the options."""

from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.families.strands.settings import (
    CONFIG_FILES,
    StrandsConfig,
    StrandsSettings,
    ids_around_state,
)
from jevref.settings import Sourced
from jevref.tokenizer import Tokenizer
from jevref.web import Origin, SideFiles, WebLayout, run_pointer


def _read(files: Checkpoint, name: str, tokenizer: Tokenizer) -> dict[str, Any]:
    content = files.json(name) if files.has(name) else {}
    saved = StrandsConfig.read(files, name, {"base_model": "", **content.get("decider", content)})
    named = files.json("tokenizer_config.json") if files.has("tokenizer_config.json") else {}
    bos = named.get("bos_token") if saved.force_bos else None
    fields = saved.settings() | ids_around_state(
        tokenizer, tokenizer.token_id(bos) if isinstance(bos, str) else None
    )
    if name == "config.json" and "max_length" not in saved.model_fields_set:
        fields["max_length"] = 4096  # that of every release
    longest = fields["max_length"]
    return fields | {"position_limit": longest.value if isinstance(longest, Sourced) else longest}


def _write(origin: Origin[StrandsSettings]) -> SideFiles:
    settings = origin.settings
    own = origin.json(next(filter(origin.checkpoint.has, CONFIG_FILES)))
    calibration = {"temperature_by_kind": settings.temperature, "max_length": settings.max_length}
    return {
        CONFIG_FILES[0]: own | calibration,
        "config.json": origin.config | {"decider": calibration},
    }


LAYOUTS = [
    WebLayout(
        graphs={"model": "onnx/model{}.onnx"},
        side_files=(*CONFIG_FILES, "config.json"),
        detect=lambda files, side: "decider" in side or any(map(files.has, CONFIG_FILES)),
        read=_read,
        write=_write,
        run=run_pointer,
        q8_suffix="_quantized",
    )
]
