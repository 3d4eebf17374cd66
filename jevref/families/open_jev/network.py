"""A bare DeBERTa, on the plain path, under a span matcher."""

import transformers

from jevref.checkpoint import Checkpoint
from jevref.families.open_jev.head import SpanMatcher
from jevref.families.open_jev.prompt import MARKERS
from jevref.families.open_jev.settings import (
    CONFIG_FILE,
    POSITION_LIMIT,
    OpenJevConfig,
    OpenJevSettings,
)
from jevref.heads import HeadOnTorso
from jevref.network import Description, Placement, Tensors
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.torsos.ops import of_owners, span_means
from jevref.weights.pretrained import read_config, read_model
from jevref.weights.tensors import read_head


class OpenJevNetwork(HeadOnTorso):
    """Gives `logits` [rows, options], with a row's questions one after another."""

    head: SpanMatcher

    def forward(self, inputs: Tensors) -> Tensors:
        hidden = self.torso(inputs).float()
        questions = span_means(hidden, inputs, "questions")
        owners = of_owners(questions, inputs["owners"])
        return {"logits": self.head.match(owners, span_means(hidden, inputs, "options"))}


def describe(checkpoint: Checkpoint) -> Description[OpenJevSettings]:
    saved = OpenJevConfig.read(checkpoint, CONFIG_FILE).settings()
    config = read_config(checkpoint)
    # The file as it is: transformers would rebuild its normaliser in code.
    tokenizer = Tokenizer.from_file(checkpoint.path("tokenizer.json"))
    for marker in MARKERS:
        tokenizer.token_id(marker)
    relative = not getattr(config, "position_biased_input", True)
    positions = POSITION_LIMIT if relative else config.max_position_embeddings
    settings = OpenJevSettings.gather(checkpoint, **saved, position_limit=positions)
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[OpenJevSettings], placement: Placement
) -> OpenJevNetwork:
    head = read_head(
        lambda: SpanMatcher(description.config.hidden_size), checkpoint, "head.safetensors"
    )
    model = read_model(transformers.AutoModel, checkpoint, placement.dtype)
    return OpenJevNetwork(make_torso(model, "whole", placement.plain), head)
