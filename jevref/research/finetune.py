"""Fine-tunes a head, and a LoRA if asked, through the network that answers."""

import hashlib
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import torch
from accelerate import Accelerator

from jevref.checkpoint import Checkpoint
from jevref.data.labels import Labelled, split
from jevref.errors import CheckpointError, JevrefError
from jevref.exports import open_export
from jevref.families import Family, all_families, detect_family, family_named
from jevref.files import blaming, require_folder
from jevref.loading import Model, load
from jevref.research.training import Epoch, Schedule, Trainer
from jevref.training import TrainingModule
from jevref.weights.adapters import add_lora

logger = logging.getLogger("jevref")

_JOB_FILE, _PROGRESS_FILE, _REPORT_FILE = "job.txt", "progress.pt", "finetune.json"


def finetune(
    model: Model,
    rows: Sequence[Labelled],
    output: Path,
    schedule: Schedule,
    *,
    family: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    cpu: bool = False,
) -> list[Epoch]:
    """Train, and write the epoch with the least validation loss to `output`, a new folder.

    `model` is a checkpoint, or a bare torso that gets a new head of `family`. Until the end the
    work is kept in `<output>.partial`, from which the same call resumes.
    """
    source = Checkpoint.open(model, revision, subfolder or "")
    chosen, bare = _family_for(source, family)
    files = cast(TrainingModule, import_module(str(chosen.training)))
    training, validation = split(rows, schedule.validation, schedule.seed)
    if not training:
        raise JevrefError(
            f"{len(rows)} rows leave none to train on. Give more, or validate on fewer."
        )
    work = _work_folder(output, source, [chosen.name, asdict(schedule), list(map(asdict, rows))])
    accelerator = Accelerator(cpu=cpu, mixed_precision="no")
    if accelerator.num_processes > 1:
        raise JevrefError("finetune runs in one process. Start it without `accelerate launch`.")

    try:
        with blaming(output):
            torch.manual_seed(schedule.seed)
            start, done = _emptied(work / "start"), _emptied(work / "done")
            if bare:
                logger.info("Putting a new %s head on %s", chosen.name, source)
                files.start(source, start)
                source = Checkpoint.open(start)
            # Temperatures were fitted to the old weights, so none is trained through, or kept.
            decider = load(
                source.name,
                revision=source.revision,
                subfolder=source.subfolder,
                family=chosen.name,
                temperature=1.0,
            )
            network: Any = decider.module
            network.torso.requires_grad_(False)
            rank = schedule.lora_rank
            adapted = add_lora(network.torso.model, rank) if rank else None
            trainer = Trainer(decider, accelerator, schedule, files.option_order)
            epochs = trainer.fit(training, validation, work / _PROGRESS_FILE)
            files.save(source, network.cpu(), adapted, done)
            report = {"schedule": asdict(schedule), "epochs": list(map(asdict, epochs))}
            (done / _REPORT_FILE).write_text(json.dumps(report, indent=2) + "\n")
            done.replace(output)
    finally:
        if (output / _REPORT_FILE).exists() or not (work / _PROGRESS_FILE).exists():
            shutil.rmtree(work)
    return epochs


def _family_for(source: Checkpoint, name: str | None) -> tuple[Family[Any], bool]:
    """The family to train, and whether `source` is a bare torso."""
    if open_export(source):
        raise CheckpointError(f"{source} is an export. Fine-tune its source, and export that.")
    trainable = ", ".join(sorted(one.name for one in all_families() if one.training))
    own = [one for one in all_families() if not one.last_resort and one.detect(source)]
    if not (own or name):
        if not source.has("config.json"):
            detect_family(source)  # says what the folder holds
        raise CheckpointError(
            f"{source} has no decision head. Name one with --family: {trainable}."
        )
    family = family_named(name) if name else own[0]
    if not family.training:
        raise CheckpointError(f"jevref cannot fine-tune {family.name}. It can: {trainable}.")
    if own and family not in own and own[0].name != "nli":
        raise CheckpointError(f"{source} is a checkpoint of {own[0].name}. Give a bare torso.")
    return family, family not in own


def _work_folder(output: Path, source: Checkpoint, job: list[Any]) -> Path:
    require_folder(output)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise JevrefError(f"{output} exists. Give a new or empty folder.")
    if output.resolve().is_relative_to(source.root.resolve()):
        raise JevrefError(f"{output} is inside the checkpoint. Write somewhere else.")
    identity = [source.revision or source.fingerprint(), source.subfolder, *job]
    digest = hashlib.sha256(json.dumps(identity, default=repr).encode()).hexdigest()
    work = output.resolve().with_name(f"{output.resolve().name}.partial")
    named = work / _JOB_FILE
    if work.exists() and not (named.is_file() and named.read_text() == digest):
        raise JevrefError(
            f"{work} holds an unfinished run with another model, other rows or other options. "
            "Run that again to finish it, or delete the folder to start anew."
        )
    work.mkdir(exist_ok=True)
    named.write_text(digest)
    return work


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder
