"""Models and tokenizers in transformers' layout."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading
from jevref.network import DeviceMap
from jevref.settings import Sourced
from jevref.tokenizer import Tokenizer, named_tokens
from jevref.weights.tensors import require_match

_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_VOCABULARY_FILES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "tokenizer.model",
    "spm.model",
    "spiece.model",
    "sentencepiece.bpe.model",
)
TOKENIZER_FILES = (
    *_VOCABULARY_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
# Their files name Qwen2Tokenizer, which splits combining marks from their letters. Only newer
# releases of transformers overrule that by themselves.
_QWEN3_5_TYPES = ("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text")
# transformers keeps its logging and its default dtype in globals while it loads.
_loading = threading.RLock()


def read_config(checkpoint: Checkpoint, file: str = "config.json") -> Any:
    model_type = checkpoint.json(file).get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        raise CheckpointError(
            f"{checkpoint} has model_type {model_type!r}, which transformers "
            f"{transformers.__version__} lacks. Upgrade it; jevref runs no code from a checkpoint."
        )
    with _quietly(checkpoint.folder / file):
        return transformers.AutoConfig.from_pretrained(
            checkpoint.path(file), trust_remote_code=False
        )


def read_tokenizer(checkpoint: Checkpoint) -> tuple[Tokenizer, Any]:
    """The tokenizer as `AutoTokenizer` builds it, which may differ from its `tokenizer.json`.

    transformers' own object comes second, for its template and its named tokens.
    """
    if not any(map(checkpoint.has, _VOCABULARY_FILES)):
        checkpoint.fetch("tokenizer.json")  # transformers would make up an empty vocabulary
    # The model_type in config.json can pick the tokenizer's class.
    checkpoint.fetch(*filter(checkpoint.has, [*TOKENIZER_FILES, "config.json"]))
    config = checkpoint.json("config.json") if checkpoint.has("config.json") else {}
    loader = transformers.AutoTokenizer
    if config.get("model_type") in _QWEN3_5_TYPES:
        loader = transformers.Qwen3_5Tokenizer
    with _quietly(f"the tokenizer of {checkpoint}"):
        tokenizer = loader.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise CheckpointError(
            f"{checkpoint} uses {type(tokenizer).__name__}, which has no tokenizer.json form. "
            "Choose a model that has one."
        )
    return Tokenizer(tokenizer.backend_tokenizer.to_str()), tokenizer


def read_named_tokens(folder: Checkpoint, *roles: str) -> tuple[Tokenizer, dict[str, Sourced]]:
    """A `tokenizer.json` as it is, and tokens such as "cls_token" by the names beside it."""
    tokenizer = Tokenizer.from_file(folder.path("tokenizer.json"))
    return tokenizer, named_tokens(folder, tokenizer, *roles)


def read_model(
    auto_class: Any,
    checkpoint: Checkpoint,
    dtype: torch.dtype,
    skip: tuple[str, ...] = (),
    device_map: DeviceMap = None,
) -> Any:
    """Load a transformers folder. Tensors whose names start with one of `skip` may go unused."""
    if checkpoint.has("adapter_config.json"):
        raise CheckpointError(
            f"{checkpoint} has an adapter_config.json where full weights are expected. "
            "Merge the adapter with peft, and give the merged folder."
        )
    config = read_config(checkpoint)
    weights = next(filter(checkpoint.has, _WEIGHT_FILES), _WEIGHT_FILES[0])
    if weights.endswith(".json"):
        checkpoint.fetch(*sorted(set(checkpoint.json(weights).get("weight_map", {}).values())))
    checkpoint.fetch(weights)
    return _build(
        auto_class,
        checkpoint.folder,
        checkpoint,
        skip,
        config=config,
        dtype=dtype,
        device_map=device_map,
    )


def model_from_tensors(
    config: Any,
    tensors: Mapping[str, torch.Tensor],
    dtype: torch.dtype,
    origin: object,
    device_map: DeviceMap = None,
    model_class: Any = None,
) -> Any:
    """A base model whose weights were stored in some other layout."""
    model_class = model_class or transformers.MODEL_MAPPING[type(config)]
    return _build(
        model_class,
        None,
        origin,
        (),
        config=config,
        dtype=dtype,
        state_dict=tensors,
        device_map=device_map,
    )


def _build(loader: Any, folder: Any, origin: object, skip: tuple[str, ...], **options: Any) -> Any:
    with _quietly(f"the weights of {origin}"):
        model, report = loader.from_pretrained(
            folder,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, by name
            **options,
        )
    require_match(
        origin,
        missing=report["missing_keys"],
        unused=[name for name in report["unexpected_keys"] if not name.startswith(skip)],
        misshapen=[name for name, *_ in report["mismatched_keys"]],
    )
    return model


@contextmanager
def _quietly(what: object) -> Iterator[None]:
    """Read `what` without transformers' bars and load reports: jevref reports faults itself."""
    logging = transformers.utils.logging
    with _loading, reading(what):
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        hook = logging.set_tqdm_hook(
            lambda bar, arguments, options: bar(*arguments, **{**options, "disable": True})
        )
        try:
            yield
        finally:
            logging.set_tqdm_hook(hook)
            logging.set_verbosity(verbosity)
