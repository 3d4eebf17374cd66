"""Runs an exported graph in ONNX Runtime."""

from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from jevref.errors import CheckpointError, first_line, reading
from jevref.packing import Layout
from jevref.plan import Arrays

_SUFFIX = "ExecutionProvider"


@dataclass(frozen=True)
class Provider:
    """An execution provider that this build of ONNX Runtime has."""

    name: str = f"CPU{_SUFFIX}"
    device_id: str = ""

    @classmethod
    def named(cls, wanted: str) -> "Provider":
        """From a name such as "CUDAExecutionProvider", "cuda" or "cuda:1"."""
        name, _, device_id = wanted.partition(":")
        present = {_short(one): one for one in onnxruntime.get_available_providers()}
        if _short(name) not in present:
            raise CheckpointError(
                f"The execution provider {wanted!r} is not in this build of ONNX Runtime, which "
                f"has: {', '.join(present)}. Choose one of those, or install a build that has it, "
                "such as onnxruntime-gpu for cuda."
            )
        return cls(present[_short(name)], device_id)

    def __str__(self) -> str:
        return _short(self.name) + (f":{self.device_id}" if self.device_id else "")


class OnnxBackend:
    def __init__(
        self,
        graph: Path,
        layout: Layout,
        provider: Provider,
        edited: tuple[bytes, Path] | None = None,
    ) -> None:
        """`edited` is a serialised model to run in place of `graph`, and its weights' folder."""
        self.graph, self.layout, self.provider = graph, layout, provider
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures are raised, and need not be logged as well
        # Idle threads would spin on after a call, and starve whatever the caller does next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if edited:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(edited[1]))
        settings = {"device_id": provider.device_id} if provider.device_id else {}
        with reading(f"{graph} on {provider}", "If it is incomplete, copy or export it again."):
            self._session = onnxruntime.InferenceSession(
                edited[0] if edited else graph,
                options,
                [(provider.name, settings)],
                enable_fallback=False,  # it would move to the CPU, and only print a note
            )
        if provider.name not in self._session.get_providers():
            raise CheckpointError(
                f"{provider.name} is installed but did not start. Check its driver and libraries, "
                "or choose the provider cpu."
            )
        self._input_names = [value.name for value in self._session.get_inputs()]
        self._output_names = [value.name for value in self._session.get_outputs()]

    def run(self, inputs: Arrays) -> Arrays:
        try:
            outputs = self._session.run(None, {name: inputs[name] for name in self._input_names})
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise CheckpointError(
                f"{self.graph.name} failed to run: {first_line(error)}. Export the model again."
            ) from error
        return dict(zip(self._output_names, outputs, strict=True))


def _short(name: str) -> str:
    return name.lower().removesuffix(_SUFFIX.lower())
