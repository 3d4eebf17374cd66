"""Kev's torso and pointer head. `head.pt` holds the head and all of the settings."""

from typing import Any, Literal

import torch
import transformers
from pydantic import BaseModel, ConfigDict, PositiveInt
from torch import Tensor, nn

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, validated
from jevref.families.kev.prompt import DELIMITERS, MAX_ROW_TOKENS
from jevref.network import Loaded, Network, Placement, Tensors
from jevref.settings import Settings, Temperature
from jevref.tokenizer import Tokenizer
from jevref.torsos import Torso, make_torso
from jevref.weights.lora import merge_lora
from jevref.weights.pretrained import read_model, read_tokenizer
from jevref.weights.tensors import fill, read_pickle


class PointerHead(nn.Module):
    """Scores each option by how well its key matches the question's query."""

    def __init__(self, width: int, pointer_width: int) -> None:
        super().__init__()
        self.q = nn.Linear(width, pointer_width)
        self.k = nn.Linear(width, pointer_width)

    def forward(self, question: Tensor, options: Tensor) -> Tensor:
        """[rows, 1, width] and [rows, options, width] to [rows, options]."""
        return (self.k(options) * self.q(question)).sum(-1) * self.q.out_features**-0.5


class KevNetwork(Network):
    def __init__(self, torso: Torso, head: PointerHead) -> None:
        super().__init__()
        self.torso, self.head = torso, head
        self.layout, self.architecture = torso.layout, torso.architecture

    def forward(self, inputs: Tensors) -> Tensors:
        hidden = self.torso(inputs).float()  # [reads, width]
        return {"logits": self.head(hidden[inputs["decide"]], hidden[inputs["options"]])}


class _HeadFile(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    base: str
    base_revision: str | None = None
    head: dict[str, Tensor]
    head_dim: PositiveInt = 256
    temperature: Temperature = 1.0
    weights: Literal["lora", "full"] = "lora"
    option_isolation: bool = False
    special_embeddings: bool = False


def load(checkpoint: Checkpoint, placement: Placement) -> Loaded:
    origin = f"{checkpoint}/head.pt"
    saved = validated(_HeadFile, read_pickle(checkpoint, "head.pt"), origin)
    for switch in ("option_isolation", "special_embeddings"):
        if getattr(saved, switch):
            raise CheckpointError(
                f"{origin} sets {switch}, which jevref does not implement. Use the maker's runtime."
            )

    if checkpoint.has("tokenizer.json"):
        # The file as it was at training time. AutoTokenizer would rebuild its split pattern.
        tokenizer = Tokenizer.from_file(checkpoint.path("tokenizer.json"))
    else:
        stock = read_tokenizer(checkpoint.base_model(saved.base, saved.base_revision))
        tokenizer = Tokenizer(stock.backend_tokenizer.to_str())
    for delimiter in DELIMITERS:
        tokenizer.token_id(delimiter)

    model = _read_torso(checkpoint, saved, placement.dtype)
    with torch.device("meta"):
        head = PointerHead(model.config.hidden_size, saved.head_dim)
    fill(head, saved.head, origin)
    network = KevNetwork(make_torso(model, causal=True, plain=placement.plain), head)
    settings = Settings.checked(
        origin,
        max_length=MAX_ROW_TOKENS,
        position_limit=MAX_ROW_TOKENS,
        temperature=saved.temperature,
    )
    return Loaded(network, tokenizer, settings)


def _read_torso(checkpoint: Checkpoint, saved: _HeadFile, dtype: torch.dtype) -> Any:
    if saved.weights == "full":
        return read_model(transformers.AutoModel, checkpoint, dtype, skip=("lm_head.",))
    checkpoint.fetch("adapter_config.json", "adapter_model.safetensors")  # before the larger base
    base = checkpoint.base_model(saved.base, saved.base_revision)
    model = read_model(transformers.AutoModelForCausalLM, base, dtype).base_model
    merge_lora(model, checkpoint)
    return model
