"""Any transformers entailment classifier, on the plain path."""

from dataclasses import replace
from typing import Any

import torch
import transformers

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.nli.settings import NliSettings, find_classes
from jevref.network import Description, Network, Placement, Tensors
from jevref.settings import Sourced
from jevref.torsos import plain_layout
from jevref.weights.pretrained import read_config, read_model, read_tokenizer

_DEFAULT_POSITIONS = 512
# Left in older checkpoints by classes that no longer have them.
_LEFTOVERS = ("roberta.pooler.", "model.encoder.version", "model.decoder.version")


class NliNetwork(Network):
    """Gives `logits` [rows, 2]: contradiction, then entailment."""

    def __init__(self, model: Any, classes: tuple[int, int], token_types: bool) -> None:
        super().__init__()
        model.config.use_cache = False
        self.model = model
        self.classes = classes
        self.input_names = ["input_ids", "attention_mask"]
        if token_types:
            self.input_names.append("token_type_ids")
        self.layout = plain_layout(model.config, causal=False)
        if getattr(model.config, "summary_type", None) == "last":  # XLNet would read the padding
            self.layout = replace(self.layout, pad_id=None)
        if getattr(model.config, "pad_token_id", None) is None:
            # A decoder reads its last token that is not padding, and refuses a batch without one.
            model.config.pad_token_id = -1
            self.layout = replace(self.layout, pad_id=None)

    def forward(self, inputs: Tensors) -> Tensors:
        logits = self.model(**{name: inputs[name] for name in self.input_names}).logits
        return {"logits": logits[:, list(self.classes)].float()}


def describe(checkpoint: Checkpoint) -> Description[NliSettings]:
    _classes(checkpoint)
    config = read_config(checkpoint)
    tokenizer, stock = read_tokenizer(checkpoint)
    positions = _positions(config, stock.model_max_length)
    by_tokenizer = Sourced(stock.model_max_length, "tokenizer_config.json: model_max_length")
    max_length = by_tokenizer if by_tokenizer.value < positions.value else positions
    settings = NliSettings.gather(
        checkpoint,
        max_length=max_length,
        position_limit=positions,
        token_types=Sourced("token_type_ids" in stock.model_input_names, "the tokenizer"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[NliSettings], placement: Placement
) -> NliNetwork:
    classifier = transformers.AutoModelForSequenceClassification
    model = read_model(classifier, checkpoint, placement.dtype, skip=_LEFTOVERS)
    return NliNetwork(model, _classes(checkpoint), description.settings.token_types)


def _classes(checkpoint: Checkpoint) -> tuple[int, int]:
    classes = find_classes(checkpoint.json("config.json"))
    if classes is None:
        raise CheckpointError(
            f"The label2id of {checkpoint} lacks 'entailment', or both 'contradiction' and "
            "'not_entailment'. Name its classes so in config.json, or choose another model."
        )
    return classes


def _positions(config: Any, tokenizer_limit: int) -> Sourced:
    positions = getattr(config, "max_position_embeddings", None) or -1
    if positions < 0:  # relative positions; a tokenizer without a limit states a huge one
        return Sourced(
            tokenizer_limit if tokenizer_limit < 2**20 else _DEFAULT_POSITIONS, "the tokenizer"
        )
    with torch.device("meta"):
        embeddings = getattr(transformers.AutoModel.from_config(config), "embeddings", None)
    padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    if padding is not None:
        positions -= padding + 1  # RoBERTa counts on from it
    return Sourced(positions, "config.json: max_position_embeddings")
