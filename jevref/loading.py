"""`jevref.load`: from a name to a decider."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import BaseModel

from jevref.checkpoint import Checkpoint, read_object
from jevref.decider import Decider, Info
from jevref.errors import CheckpointError, validated
from jevref.exports import layout_of, open_export, side_file_of
from jevref.families import Family, detect_family, family_named
from jevref.manifest import MANIFEST_FILE, Manifest
from jevref.packing import window_of
from jevref.questions import QUESTION_TYPES, QuestionType
from jevref.settings import Temperature
from jevref.tokenizer import Tokenizer
from jevref.web import Published

if TYPE_CHECKING:
    import torch

    from jevref.backends.onnx import Runtime
    from jevref.network import DeviceMap, NetworkModule, Placement

logger = logging.getLogger("jevref")

Model = str | os.PathLike[str]


def load(
    model: Model,
    *,
    family: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    device: "str | torch.device | None" = None,
    device_map: "DeviceMap" = None,
    dtype: "str | torch.dtype | None" = None,
    precision: str | None = None,
    provider: "str | Runtime | None" = None,
    threads: int | None = None,
    plain: bool = False,
    base: Model | None = None,
    calibration: str | os.PathLike[str] | None = None,
    truncate: bool = True,
    state_cache: float = 512,
    fallback: Model | Sequence[Model] | None = None,
    **settings: Any,
) -> Decider:
    """Load a checkpoint, which runs in torch, or an export, which runs in ONNX Runtime.

    Args:
        model: A folder, an alias or a hub id, which may end in `@revision`.
        family: The family, where the files should not decide.
        revision: A branch, tag or commit on the hub.
        subfolder: Where the model is within the folder or repository.
        device: A torch device, or "auto" for a GPU if there is one; the CPU by default. An export
            takes the provider of that name.
        device_map: accelerate's, such as "auto", for a decoder that spans several devices.
        dtype: "fp32" (the default), "bf16" or "fp16", for a checkpoint's torso.
        precision: Which graph of an export to run; by default its most exact.
        provider: The execution provider for an export, such as "cuda" or "coreml".
        threads: How many CPU threads to use. For a checkpoint this is torch's own setting, which
            holds for the whole process.
        plain: Run transformers' own forward on whole rows, and share no work.
        base: The model that an adapter or head builds on, in place of the one that it names.
        calibration: A JSON file whose `per_kind` maps question types to temperatures: a path,
            or the name of a file in the checkpoint.
        truncate: Cut text where the maker cuts it. False refuses such a request.
        state_cache: Megabytes in which a causal checkpoint keeps recent states, so that new
            questions on them skip the state. 0 keeps none.
        fallback: Models to try next, in order. `family`, `revision`, `subfolder` and `base`
            describe `model` alone; `precision` and `provider` apply to the exports, and `dtype`
            to the checkpoints.
        **settings: `max_length`, `temperature` (one number, or one per question type), and any
            others of the family's, in place of the model's own.

    Raises:
        CheckpointError: The model cannot be found or read, or an option does not fit it.
    """
    others = [fallback] if isinstance(fallback, str | os.PathLike) else list(fallback or ())
    if not (isinstance(state_cache, int | float) and 0 <= state_cache < math.inf):
        raise CheckpointError(f"state_cache is {state_cache!r}. Give megabytes, from 0 up.")
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise CheckpointError(f"threads is {threads!r}. Give 1 or more.")
    failures = []
    for candidate in [model, *others]:
        try:
            checkpoint = Checkpoint.open(candidate, revision, subfolder or "")
            checkpoint = replace(checkpoint, base=None if base is None else os.fspath(base))
            changes = _changes(checkpoint, calibration, settings)
            if manifest := open_export(
                checkpoint, family, prefer_graphs=bool(precision or provider)
            ):
                if not others and (dtype or plain or base or device_map):
                    raise CheckpointError(
                        f"{checkpoint} is an export, so dtype, plain, base and device_map do not "
                        "apply. Pick one of its graphs with precision."
                    )
                if family not in (None, manifest.family):
                    raise CheckpointError(
                        f"{checkpoint} is an export of {manifest.family}, not {family}."
                    )
                runtime = _runtime(provider, device, threads)
                return _load_export(checkpoint, manifest, runtime, precision, truncate, changes)
            if not others and provider:
                raise CheckpointError(
                    f"{checkpoint} is a checkpoint, so provider does not apply. Set device."
                )
            if not others and precision:
                raise CheckpointError(
                    f"{checkpoint} is a checkpoint, so precision does not apply. Set dtype, "
                    f"or make a graph with `jevref export --precision {precision}`."
                )
            found = family_named(family) if family else detect_family(checkpoint)
            placement = _placement(device, dtype, plain, device_map, threads)
            return _load_checkpoint(checkpoint, found, placement, state_cache, truncate, changes)
        except CheckpointError as error:
            if not others:
                raise
            logger.warning("Could not load %s: %s", candidate, error)
            failures.append(str(error))
        family = revision = subfolder = base = None
    raise CheckpointError("\n".join(["None of the models could be loaded.", *failures]))


class _Calibration(BaseModel):
    per_kind: dict[QuestionType, Temperature]
    # The temperature of a type that `per_kind` lacks.
    others: Literal["1", "unchanged"] = "1"


def _changes(
    checkpoint: Checkpoint, calibration: str | os.PathLike[str] | None, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """The caller's changes to a model's settings."""
    changes = {name: value for name, value in settings.items() if value is not None}
    if calibration is not None:
        if "temperature" in changes:
            raise CheckpointError("Both calibration and temperature are given. Give one.")
        changes["temperature"] = read_temperatures(checkpoint, calibration)
    return changes


def read_temperatures(
    checkpoint: Checkpoint, file: str | os.PathLike[str]
) -> dict[QuestionType, float]:
    """From a calibration file: by its path, or by its name in the checkpoint."""
    name = os.fspath(file)
    inside = name in checkpoint.names() and not Path(name).exists()
    path = checkpoint.path(name) if inside else Path(name)
    if not path.is_file():
        raise CheckpointError(f"calibration is {name!r}, and there is no such file.")
    saved = validated(_Calibration, read_object(path), path)
    return dict.fromkeys(QUESTION_TYPES if saved.others == "1" else (), 1.0) | saved.per_kind


def network_module(family: Family[Any]) -> "NetworkModule":
    return cast("NetworkModule", import_module(family.network))


def _placement(
    device: "str | torch.device | None",
    dtype: "str | torch.dtype | None",
    plain: bool,
    device_map: "DeviceMap",
    threads: int | None,
) -> "Placement":
    import torch

    from jevref.network import Placement

    if threads:
        torch.set_num_threads(threads)
    return Placement.parse(device, dtype, plain, device_map)


def _load_checkpoint(
    checkpoint: Checkpoint,
    family: Family[Any],
    placement: "Placement",
    state_cache: float,
    truncate: bool,
    changes: Mapping[str, Any],
) -> Decider:
    from jevref.backends.torch import TorchBackend
    from jevref.torsos import Torso

    description = network_module(family).describe(checkpoint)
    settings = description.settings.adjusted(changes)
    network = network_module(family).build(checkpoint, description, placement)
    placement.move(network.eval())
    info = Info(
        model=str(checkpoint),
        revision=checkpoint.revision,
        family=family.name,
        torso=description.config.model_type,
        backend="torch",
        precision=placement.precision,
        device=str(placement.device),
        packed=network.layout.packed,
        plain=all(one.plain for one in network.modules() if isinstance(one, Torso)),
        window=window_of(description.config.to_dict()),
        settings=settings,
    )
    backend = TorchBackend(network, round(state_cache * 1e6))
    return Decider(family, description.tokenizer, backend, info, truncate)


def _runtime(
    provider: "str | Runtime | None", device: "str | torch.device | None", threads: int | None
) -> "Runtime":
    from jevref.backends.onnx import Provider

    if provider is None or isinstance(provider, str):
        return Provider.named(provider or str(device or "cpu"), threads)
    return provider


def _load_export(
    export: Checkpoint,
    manifest: Manifest,
    runtime: "Runtime",
    precision: str | None,
    truncate: bool,
    changes: Mapping[str, Any],
) -> Decider:
    from jevref.backends.onnx import OnnxBackend
    from jevref.backends.web import WebBackend

    family, precision = family_named(manifest.family), manifest.choose(precision)
    settings = validated(family.settings, manifest.settings, MANIFEST_FILE).adjusted(changes)
    for note in manifest.notes:
        logger.warning("warning: %s", note)
    export.fetch(*manifest.files([precision]))
    tokenizer = Tokenizer.from_file(export.path(manifest.tokenizer_file))
    parts = manifest.graphs[precision].by_part
    graphs = {name: runtime.open(export.path(part.file)) for name, part in parts.items()}
    backend = OnnxBackend(graphs, manifest.layout)
    if manifest.web:
        web = layout_of(family, manifest.web.split)
        files = export.inside(manifest.web.folder) if manifest.web.folder else export
        backend = WebBackend(graphs, web, Published(settings, tokenizer, side_file_of(files, web)))
    info = Info(
        model=str(export),
        revision=export.revision,
        family=family.name,
        torso=manifest.torso,
        backend="onnxruntime",
        precision=precision,
        device=str(runtime),
        packed=backend.layout.packed,
        plain=False,
        window=manifest.window,
        settings=settings,
    )
    return Decider(family, tokenizer, backend, info, truncate)
