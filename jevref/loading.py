"""`jevref.load`: from a name to a decider."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pydantic import BaseModel

from jevref.checkpoint import Checkpoint, read_object
from jevref.decider import Decider, Info
from jevref.errors import CheckpointError, validated
from jevref.families import Family, detect_family, family_named
from jevref.manifest import MANIFEST_FILE, TOKENIZER_FILE, Manifest
from jevref.questions import QUESTION_TYPES, QuestionType
from jevref.settings import Temperature
from jevref.tokenizer import Tokenizer

if TYPE_CHECKING:
    import torch

    from jevref.network import NetworkModule

logger = logging.getLogger("jevref")

Model = str | os.PathLike[str]


def load(
    model: Model,
    *,
    family: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    device: "str | torch.device | None" = None,
    dtype: "str | torch.dtype | None" = None,
    precision: str | None = None,
    provider: str | None = None,
    plain: bool = False,
    base: Model | None = None,
    calibration: str | os.PathLike[str] | None = None,
    truncate: bool = True,
    fallback: Model | Sequence[Model] | None = None,
    **settings: Any,
) -> Decider:
    """Load a checkpoint, which runs in torch, or an export, which runs in ONNX Runtime.

    Args:
        model: A folder, an alias or a hub id, which may end in `@revision`.
        family: The family, where the files should not decide.
        revision: A branch, tag or commit on the hub.
        subfolder: Where the model is within the folder or repository.
        device: A torch device; the CPU by default. An export takes the provider of that name.
        dtype: "fp32" (the default), "bf16" or "fp16", for a checkpoint's torso.
        precision: Which graph of an export to run; by default its most exact.
        provider: The execution provider for an export, such as "cuda" or "coreml".
        plain: Run transformers' own forward on whole rows, and share no work.
        base: The model that an adapter or head builds on, in place of the one that it names.
        calibration: A JSON file whose `per_kind` maps question types to temperatures: a path,
            or the name of a file in the checkpoint.
        truncate: Cut text where the maker cuts it. False refuses such a request.
        fallback: Models to try next, in order. `family`, `revision`, `subfolder` and `base`
            describe `model` alone; `precision` and `provider` apply to the exports, and `dtype`
            to the checkpoints.
        **settings: `max_length`, `temperature` (one number, or one per question type), and any
            others of the family's, in place of the model's own.

    Raises:
        CheckpointError: The model cannot be found or read, or an option does not fit it.
    """
    others = [fallback] if isinstance(fallback, str | os.PathLike) else list(fallback or ())
    failures = []
    for candidate in [model, *others]:
        try:
            checkpoint = Checkpoint.open(candidate, revision, subfolder or "")
            checkpoint = replace(checkpoint, base=None if base is None else os.fspath(base))
            changes = _changes(checkpoint, calibration, settings)
            if checkpoint.has(MANIFEST_FILE):
                if not others and (dtype or plain or base):
                    raise CheckpointError(
                        f"{checkpoint} is an export, so dtype, plain and base do not apply. "
                        "Pick one of its graphs with precision."
                    )
                runner = provider or str(device or "cpu")
                return _load_export(checkpoint, family, runner, precision, truncate, changes)
            if not others and provider:
                raise CheckpointError(
                    f"{checkpoint} is a checkpoint, so provider does not apply. Set device."
                )
            if not others and precision:
                raise CheckpointError(
                    f"{checkpoint} is a checkpoint, so precision does not apply. Set dtype, "
                    f"or make a graph with `jevref export --precision {precision}`."
                )
            return _load_checkpoint(checkpoint, family, device, dtype, plain, truncate, changes)
        except CheckpointError as error:
            if not others:
                raise
            logger.warning("Could not load %s: %s", candidate, error)
            failures.append(str(error))
        family = revision = subfolder = base = None
    raise CheckpointError("\n".join(["None of the models could be loaded.", *failures]))


class _Calibration(BaseModel):
    per_kind: dict[QuestionType, Temperature]


def _changes(
    checkpoint: Checkpoint, calibration: str | os.PathLike[str] | None, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """The caller's changes to a model's settings."""
    changes = {name: value for name, value in settings.items() if value is not None}
    if calibration is not None:
        if "temperature" in changes:
            raise CheckpointError("Both calibration and temperature are given. Give one.")
        name = os.fspath(calibration)
        path = (
            checkpoint.path(name)
            if name in checkpoint.names() and not Path(name).exists()
            else Path(name)
        )
        if not path.is_file():
            raise CheckpointError(f"calibration is {name!r}, and there is no such file.")
        per_kind = validated(_Calibration, read_object(path), path).per_kind
        changes["temperature"] = dict.fromkeys(QUESTION_TYPES, 1.0) | per_kind
    return changes


def network_module(family: Family[Any]) -> "NetworkModule":
    return cast("NetworkModule", import_module(family.network))


def _load_checkpoint(
    checkpoint: Checkpoint,
    family_name: str | None,
    device: "str | torch.device | None",
    dtype: "str | torch.dtype | None",
    plain: bool,
    truncate: bool,
    changes: Mapping[str, Any],
) -> Decider:
    family = family_named(family_name) if family_name else detect_family(checkpoint)

    from jevref.backends.torch import TorchBackend
    from jevref.network import Placement
    from jevref.torsos import Torso, window_of

    placement = Placement.parse(device, dtype, plain)
    description = network_module(family).describe(checkpoint)
    settings = description.settings.adjusted(changes)
    network = network_module(family).build(checkpoint, description, placement)
    network.to(placement.device).eval()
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
        window=window_of(description.config),
        settings=settings,
    )
    return Decider(family, description.tokenizer, TorchBackend(network), info, truncate)


def _load_export(
    export: Checkpoint,
    family_name: str | None,
    provider_name: str,
    precision: str | None,
    truncate: bool,
    changes: Mapping[str, Any],
) -> Decider:
    from jevref.backends.onnx import OnnxBackend, Provider

    manifest = Manifest.read(export)
    if family_name not in (None, manifest.family):
        raise CheckpointError(f"{export} is an export of {manifest.family}, not {family_name}.")
    provider = Provider.named(provider_name)
    family = family_named(manifest.family)
    precision = manifest.choose(precision)
    info = Info(
        model=str(export),
        revision=export.revision,
        family=family.name,
        torso=manifest.torso,
        backend="onnxruntime",
        precision=precision,
        device=str(provider),
        packed=manifest.layout.packed,
        plain=False,
        window=manifest.window,
        settings=validated(family.settings, manifest.settings, MANIFEST_FILE).adjusted(changes),
    )
    export.fetch(*manifest.files([precision]))
    tokenizer = Tokenizer.from_file(export.path(TOKENIZER_FILE))
    backend = OnnxBackend(export.path(manifest.graphs[precision].file), manifest.layout, provider)
    return Decider(family, tokenizer, backend, info, truncate)
