"""Watches the linear layers and embeddings of a torch network as it runs."""

from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Watch(TorchFunctionMode):
    """Calls `see(name, input, output)` at the first use of each weight that has one of `names`.

    The input of an embedding is its ids, [..., 1].
    Module hooks would miss a weight that is used outside its module's own forward.
    """

    def __init__(
        self, network: nn.Module, names: Collection[str], see: Callable[[str, Tensor, Tensor], Any]
    ) -> None:
        super().__init__()
        self._unseen = {id(network.get_parameter(name)): name for name in names}
        self._see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        looks_up = func is nn.functional.embedding
        watched = looks_up or func is nn.functional.linear
        if watched and (name := self._unseen.pop(id(args[1]), None)):
            self._see(name, args[0][..., None] if looks_up else args[0], output)
        return output
