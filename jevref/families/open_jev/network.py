"""A bare DeBERTa, on the plain path, under a span matcher."""

import transformers
from pydantic import PositiveInt

from jevref.checkpoint import Checkpoint
from jevref.families.open_jev.head import SpanMatcher
from jevref.families.open_jev.prompt import MARKERS
from jevref.families.open_jev.settings import CONFIG_FILE, OpenJevSettings
from jevref.heads import HeadOnTorso
from jevref.network import Description, Placement, Tensors
from jevref.settings import ConfigFile, Temperature
from jevref.tokenizer import Tokenizer
from jevref.torsos import make_torso
from jevref.torsos.ops import of_owners, span_means
from jevref.weights.pretrained import read_config, read_model
from jevref.weights.tensors import read_head

# Positions are relative, so rows may be longer than in training; attention is quadratic in them.
_POSITION_LIMIT = 8192


class OpenJevNetwork(HeadOnTorso):
    """Gives `logits` [rows, options], with a row's questions one after another."""

    head: SpanMatcher

    def forward(self, inputs: Tensors) -> Tensors:
        hidden = self.torso(inputs).float()
        questions = span_means(hidden, inputs, "questions")
        owners = of_owners(questions, inputs["owners"])
        return {"logits": self.head.match(owners, span_means(hidden, inputs, "options"))}


class _OpenJevConfig(ConfigFile):
    pool: str = "span"
    temperature: Temperature = 1.0
    max_state_tokens: PositiveInt = 256
    max_len: PositiveInt = 512


def describe(checkpoint: Checkpoint) -> Description[OpenJevSettings]:
    saved = _OpenJevConfig.read(checkpoint, CONFIG_FILE)
    saved.require("pool", "span")
    config = read_config(checkpoint)
    # The file as it is: transformers would rebuild its normaliser in code.
    tokenizer = Tokenizer.from_file(checkpoint.path("tokenizer.json"))
    for marker in MARKERS:
        tokenizer.token_id(marker)
    relative = not getattr(config, "position_biased_input", True)
    settings = OpenJevSettings.gather(
        checkpoint,
        max_length=saved.source("max_len"),
        position_limit=_POSITION_LIMIT if relative else config.max_position_embeddings,
        max_state_tokens=saved.source("max_state_tokens"),
        temperature=saved.source("temperature"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[OpenJevSettings], placement: Placement
) -> OpenJevNetwork:
    head = read_head(
        lambda: SpanMatcher(description.config.hidden_size), checkpoint, "head.safetensors"
    )
    model = read_model(transformers.AutoModel, checkpoint, placement.dtype)
    return OpenJevNetwork(make_torso(model, "whole", placement.plain), head)
