"""Runs an export's graphs in ONNX Runtime."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import onnxruntime
from numpy.typing import NDArray

from jevref.backends import Backend
from jevref.errors import CheckpointError, first_line, reading
from jevref.manifest import MAIN_PART, VISION_PART
from jevref.packing import Layout
from jevref.plan import Arrays

_SUFFIX = "ExecutionProvider"

# A serialised model to run in place of a graph's file, and the folder of its weights.
Edited = tuple[bytes, Path]


class Graph(Protocol):
    """One ONNX file, ready to run."""

    path: Path
    runtime: "Runtime"
    # By name: the type, such as "float16", and the shape, in which a free size is its name.
    inputs: Mapping[str, tuple[str, list[int | str | None]]]

    def __call__(self, feeds: Arrays) -> Arrays:
        """Feeds that it does not declare are passed over."""


class Runtime(Protocol):
    def open(self, path: Path, edited: Edited | None = None) -> Graph: ...


@dataclass(frozen=True)
class Provider:
    """An execution provider that this build of ONNX Runtime has."""

    name: str = f"CPU{_SUFFIX}"
    device_id: str = ""
    threads: int | None = None

    @classmethod
    def named(cls, wanted: str, threads: int | None = None) -> "Provider":
        """From a name such as "CUDAExecutionProvider", "cuda", "cuda:1" or "auto"."""
        name, _, device_id = wanted.partition(":")
        present = {_short(one): one for one in onnxruntime.get_available_providers()}
        if name == "auto":
            name = "cuda" if "cuda" in present else "cpu"
        if _short(name) not in present:
            raise CheckpointError(
                f"The execution provider {wanted!r} is not in this build of ONNX Runtime, which "
                f"has: {', '.join(present)}. Choose one of those, or install a build that has it, "
                "such as onnxruntime-gpu for cuda."
            )
        return cls(present[_short(name)], device_id, threads)

    def open(self, path: Path, edited: Edited | None = None) -> "OnnxGraph":
        return OnnxGraph(path, self, edited)

    def __str__(self) -> str:
        return _short(self.name) + (f":{self.device_id}" if self.device_id else "")


class OnnxGraph:
    def __init__(self, path: Path, provider: Provider, edited: Edited | None = None) -> None:
        self.path = path
        self.runtime: Runtime = provider
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures are raised, and need not be logged as well
        options.intra_op_num_threads = provider.threads or 0
        # Idle threads would spin on after a call, and starve whatever the caller does next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if edited:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(edited[1]))
        settings = {"device_id": provider.device_id} if provider.device_id else {}
        if str(provider).startswith("cuda"):
            settings["use_tf32"] = "0"  # it keeps 10 bits, and fp32 is to be exact
        with reading(f"{path} on {provider}", "If it is incomplete, copy or export it again."):
            self._session = onnxruntime.InferenceSession(
                edited[0] if edited else path,
                options,
                [(provider.name, settings)],
                enable_fallback=False,  # it would move to the CPU, and only print a note
            )
        if provider.name not in self._session.get_providers():
            raise CheckpointError(
                f"{provider.name} is installed but did not start. Check its driver and libraries, "
                "or choose the provider cpu."
            )
        self.inputs: Mapping[str, tuple[str, list[int | str | None]]] = {
            value.name: (value.type.removeprefix("tensor(").removesuffix(")"), value.shape)
            for value in [
                *self._session.get_inputs(),
                *self._session.get_overridable_initializers(),
            ]
        }
        self._output_names = [value.name for value in self._session.get_outputs()]

    def __call__(self, feeds: Arrays) -> Arrays:
        try:
            outputs = self._session.run(None, {n: feeds[n] for n in self.inputs if n in feeds})
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise failure_of(self.path, first_line(error)) from error
        return dict(zip(self._output_names, outputs, strict=True))


class OnnxBackend(Backend):
    """For an export in jevref's own layout."""

    def __init__(self, graphs: Mapping[str, Graph], layout: Layout) -> None:
        self.graphs, self.layout = graphs, layout

    def run(self, inputs: Arrays) -> Arrays:
        return self.graphs[MAIN_PART](inputs)

    def run_tower(self, inputs: Arrays) -> NDArray[Any]:
        return self.graphs[VISION_PART](inputs)["features"]

    def with_graphs(self, graphs: Mapping[str, Graph]) -> Self:
        other = copy.copy(self)
        other.graphs = graphs
        return other


def failure_of(graph: Path, reason: str) -> CheckpointError:
    return CheckpointError(f"{graph.name} failed to run: {reason}. Export the model again.")


def _short(name: str) -> str:
    return name.lower().removesuffix(_SUFFIX.lower())
