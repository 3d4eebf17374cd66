"""A chat model whose output matrix is cut down to the rows of the labels."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from jevref.chat import ChatTemplate
from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading
from jevref.families.labels.prompt import find_labels
from jevref.families.labels.settings import LabelsSettings
from jevref.network import Loaded, Network, Placement, Tensors
from jevref.tokenizer import Tokenizer
from jevref.torsos import can_pack, make_torso, plain_layout
from jevref.weights.pretrained import read_model, read_tokenizer

MIN_LABELS = 64
MAX_ROW_TOKENS = 32_768


class LabelHead(nn.Module):
    """Some rows of an output matrix, applied in fp32."""

    def __init__(self, output: Any, token_ids: Sequence[int]) -> None:
        super().__init__()
        rows = torch.tensor(token_ids)
        self.weight = nn.Parameter(output.weight.detach()[rows].float())
        bias = getattr(output, "bias", None)
        self.bias = None if bias is None else nn.Parameter(bias.detach()[rows].float())

    def forward(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden.float(), self.weight, self.bias)


class PackedLabels(Network):
    def __init__(self, model: Any, head: LabelHead) -> None:
        super().__init__()
        self.torso = make_torso(model.base_model, causal=True, plain=False)
        self.head = head
        self.layout, self.architecture = self.torso.layout, self.torso.architecture

    def forward(self, inputs: Tensors) -> Tensors:
        return _pick(self.head(self.torso(inputs)), inputs)


class PlainLabels(Network):
    """The whole stock forward, so that any scale or soft cap on the logits applies."""

    def __init__(self, model: Any, head: LabelHead) -> None:
        super().__init__()
        model.set_output_embeddings(head)
        self.model = model
        self.layout = plain_layout(model.config, causal=True)
        self.architecture = model.config.model_type

    def forward(self, inputs: Tensors) -> Tensors:
        logits = self.model(
            input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"], use_cache=False
        ).logits
        return _pick(logits.flatten(0, 1)[inputs["reads"]].float(), inputs)


def _pick(logits: Tensor, inputs: Tensors) -> Tensors:
    """From [reads, all labels] to [rows, options]."""
    return {"logits": logits[inputs["last"][:, 0]].gather(1, inputs["labels"])}


def load(checkpoint: Checkpoint, placement: Placement) -> Loaded:
    stock = read_tokenizer(checkpoint)
    if not stock.chat_template:
        raise CheckpointError(
            f"{checkpoint} has no chat template, which the labels family needs. "
            "Choose an instruction-tuned model, or download this one again if it is incomplete."
        )
    tokenizer = Tokenizer(stock.backend_tokenizer.to_str())
    with reading(f"the chat template of {checkpoint}"):
        template = stock.get_chat_template()
        ChatTemplate(template, tokenizer)
    labels = find_labels(tokenizer)
    if len(labels) < MIN_LABELS:
        raise CheckpointError(
            f"The tokenizer of {checkpoint} has {len(labels)} of the labels A to ZZ as single "
            f"tokens, and {MIN_LABELS} are needed. Choose another model."
        )

    model = read_model(transformers.AutoModelForCausalLM, checkpoint, placement.dtype)
    head = LabelHead(model.get_output_embeddings(), list(labels.values()))
    network = PackedLabels if can_pack(model) and not placement.plain else PlainLabels
    config = model.config.get_text_config()
    positions = getattr(config, "max_position_embeddings", None) or MAX_ROW_TOKENS
    settings = LabelsSettings.checked(
        str(checkpoint),
        max_length=min(positions, MAX_ROW_TOKENS),
        position_limit=positions,
        chat_template=template,
        special_tokens={
            name: token
            for name, token in stock.special_tokens_map.items()
            if isinstance(token, str)
        },
        labels=list(labels),
    )
    return Loaded(network(model, head), tokenizer, settings)
