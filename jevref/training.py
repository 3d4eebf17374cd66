"""A family's `training` module, and what several of them share."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import safetensors.torch
import torch

from jevref.checkpoint import Checkpoint
from jevref.questions import Question
from jevref.weights.pretrained import TOKENIZER_FILES


class TrainingModule(Protocol):
    def start(self, torso: Checkpoint, folder: Path) -> None:
        """Write a checkpoint of the family: a bare transformers model under a new head."""

    def save(self, source: Checkpoint, network: Any, adapted: Any, folder: Path) -> None:
        """Write `network`, which was loaded from `source`, with every temperature at 1.

        `adapted` is the peft model around its torso, if a LoRA was trained.
        """

    def option_order(self, question: Question) -> Sequence[int]:
        """The option that each logit stands for."""


def in_request_order(question: Question) -> Sequence[int]:
    return range(len(question.options))


def name_of_base(base: Checkpoint, source: Checkpoint | None, folder: Path) -> str:
    """What a checkpoint in `folder` calls its base. One that lay inside `source` is copied."""
    if source and base.root == source.root and base.subfolder != source.subfolder:
        shutil.copytree(base.folder, folder / "base")
        return "base"
    return base.name if base.revision else str(base.folder.resolve())


def copy_files(source: Checkpoint, folder: Path, files: Iterable[str] = TOKENIZER_FILES) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in filter(source.has, files):
        shutil.copyfile(source.path(file), folder / file)


def save_json(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def save_tensors(path: Path, *parts: Mapping[str, torch.Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.contiguous() for part in parts for name, tensor in part.items()}
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})
