"""Runs an exported graph in ONNX Runtime, on the CPU."""

from pathlib import Path

import onnxruntime

from jevref.errors import CheckpointError, first_line, reading
from jevref.packing import Layout
from jevref.plan import Arrays


class OnnxBackend:
    def __init__(self, graph: Path, layout: Layout) -> None:
        self.layout = layout
        self._graph = graph
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures are raised, and need not be logged as well
        # Idle threads would spin on after a call, and starve whatever the caller does next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with reading(graph, "If it is incomplete, copy or export it again."):
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._input_names = [value.name for value in self._session.get_inputs()]
        self._output_names = [value.name for value in self._session.get_outputs()]

    def run(self, inputs: Arrays) -> Arrays:
        try:
            outputs = self._session.run(None, {name: inputs[name] for name in self._input_names})
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise CheckpointError(
                f"{self._graph} failed to run: {first_line(error)}. Export the model again."
            ) from error
        return dict(zip(self._output_names, outputs, strict=True))
