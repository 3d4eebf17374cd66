"""Files of tensors, and filling a module from one."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import nn

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading

Head = TypeVar("Head", bound=nn.Module)


def read_safetensors(checkpoint: Checkpoint, file: str) -> dict[str, torch.Tensor]:
    """Tensors that map the file privately: nothing is read until used, and no change reaches it."""
    path = checkpoint.path(file)
    with reading(path):
        return safetensors.torch.load_file(path)


def read_for(
    dtype: torch.dtype,
    checkpoint: Checkpoint,
    file: str,
    needed: Callable[[str], bool],
    device_of: Callable[[str], Any] = lambda _: "cpu",
) -> dict[str, torch.Tensor]:
    """Some of a large file's tensors, for a model that will run in `dtype`.

    Those that must change their dtype or device are read one at a time. Through a mapping, the
    whole file would stay in memory beside their copies.
    """
    tensors = {
        name: one for name, one in read_safetensors(checkpoint, file).items() if needed(name)
    }
    path = checkpoint.path(file)
    with reading(path), safetensors.safe_open(path, "pt", backend="pread") as source:
        for name, tensor in tensors.items():
            # Vectors are left to transformers, which keeps some of them in fp32.
            wanted = dtype if tensor.is_floating_point() and tensor.ndim > 1 else tensor.dtype
            if wanted != tensor.dtype or device_of(name) != "cpu":
                tensors[name] = source.get_tensor(name).to(device_of(name), wanted)
    return tensors


def read_pickle(checkpoint: Checkpoint, file: str) -> dict[str, Any]:
    """A `torch.save` dictionary. Anything in it but tensors and plain values is refused."""
    path = checkpoint.path(file)
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # torch's message would advise turning the guard off
        raise CheckpointError(
            f"Cannot read {path}: it is incomplete, or is not a dictionary of tensors and plain "
            "values. Download it again; jevref runs no code from a checkpoint."
        ) from error


def make_head(
    build: Callable[[], Head], tensors: Mapping[str, torch.Tensor], origin: object
) -> Head:
    """Build a head, and give it these weights in fp32."""
    with torch.device("meta"):
        module = build()
    wanted = module.state_dict()
    require_match(
        origin,
        missing=wanted.keys() - tensors.keys(),
        unused=tensors.keys() - wanted.keys(),
        misshapen=[n for n in wanted if n in tensors and wanted[n].shape != tensors[n].shape],
    )
    module.load_state_dict({name: tensor.float() for name, tensor in tensors.items()}, assign=True)
    return module


def read_head(build: Callable[[], Head], checkpoint: Checkpoint, file: str) -> Head:
    """`make_head`, for a head that has a safetensors file to itself."""
    return make_head(build, read_safetensors(checkpoint, file), f"{checkpoint}/{file}")


def take_prefixed(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """Remove the tensors under a prefix, and return them without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def require_match(
    origin: object,
    missing: Collection[str] = (),
    unused: Collection[str] = (),
    misshapen: Collection[str] = (),
) -> None:
    """Refuse weights that do not fit their model exactly."""
    faults = [
        f"{len(names)} {fault} ({', '.join(sorted(names)[:3])}{', ...' * (len(names) > 3)})"
        for fault, names in [("missing", missing), ("unused", unused), ("misshapen", misshapen)]
        if names
    ]
    if faults:
        raise CheckpointError(
            f"The tensors in {origin} do not fit the model: {'; '.join(faults)}. "
            "Check that the weights and the configuration belong together."
        )
