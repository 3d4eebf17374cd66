"""Any transformers entailment classifier, on the plain path."""

from dataclasses import replace
from typing import Any

import transformers

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families.nli.settings import NliSettings, find_classes
from jevref.network import Loaded, Network, Placement, Tensors
from jevref.tokenizer import Tokenizer
from jevref.torsos import plain_layout
from jevref.weights.pretrained import read_model, read_tokenizer

_DEFAULT_POSITIONS = 512
# Left in older checkpoints by classes that no longer have them.
_LEFTOVERS = ("roberta.pooler.", "model.encoder.version", "model.decoder.version")


class NliNetwork(Network):
    """Gives `logits` [rows, 2]: contradiction, then entailment."""

    def __init__(self, model: Any, classes: tuple[int, int], stock_tokenizer: Any) -> None:
        super().__init__()
        model.config.use_cache = False
        self.model = model
        self.classes = classes
        self.input_names = ["input_ids", "attention_mask"]
        if "token_type_ids" in stock_tokenizer.model_input_names:
            self.input_names.append("token_type_ids")
        self.architecture = model.config.model_type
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


def load(checkpoint: Checkpoint, placement: Placement) -> Loaded:
    classes = find_classes(checkpoint.json("config.json"))
    if classes is None:
        raise CheckpointError(
            f"The label2id of {checkpoint} lacks 'entailment', or both 'contradiction' and "
            "'not_entailment'. Name its classes so in config.json, or choose another model."
        )
    stock = read_tokenizer(checkpoint)
    classifier = transformers.AutoModelForSequenceClassification
    model = read_model(classifier, checkpoint, placement.dtype, skip=_LEFTOVERS)
    positions = _positions(model, stock.model_max_length)
    settings = NliSettings(
        max_length=min(positions, stock.model_max_length), position_limit=positions
    )
    tokenizer = Tokenizer(stock.backend_tokenizer.to_str())
    return Loaded(NliNetwork(model, classes, stock), tokenizer, settings)


def _positions(model: Any, tokenizer_limit: int) -> int:
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    if positions < 0:  # relative positions; a tokenizer without a limit states a huge one
        return tokenizer_limit if tokenizer_limit < 2**20 else _DEFAULT_POSITIONS
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return positions if padding is None else positions - padding - 1  # RoBERTa counts on from it
