"""Runs a checkpoint's network in torch."""

import threading

import torch

from jevref.network import Network, Tensors
from jevref.plan import Arrays


class TorchBackend:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.layout = network.layout
        # Some transformers modules change their buffers as they run.
        self._lock = threading.Lock()

    def tensors(self, inputs: Arrays) -> Tensors:
        device = next(self.network.parameters()).device
        return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}

    def run(self, inputs: Arrays) -> Arrays:
        with self._lock, torch.inference_mode():
            outputs = self.network(self.tensors(inputs))
            return {name: output.cpu().numpy() for name, output in outputs.items()}
