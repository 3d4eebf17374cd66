"""Text to token ids, such that users' text never becomes a control token."""

import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading
from jevref.plan import Tokens
from jevref.settings import Sourced


@dataclass(frozen=True)
class Control:
    """A control token that a prompt means as one. Plain strings are only ever text."""

    name: str


Part = str | Control


def spelling(*parts: Part) -> str:
    return "".join(part.name if isinstance(part, Control) else part for part in parts)


@dataclass(frozen=True)
class Encoded:
    """Tokens, and the characters at which each starts and ends."""

    ids: Tokens
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def tokens_before(self, character: int) -> int:
        """How many tokens hold any of the text before that character."""
        return int(self.starts.searchsorted(character))


class Tokenizer:
    """A `tokenizer.json`, less any padding or truncation that was saved in it.

    Control tokens are the added tokens, except runs of white space and the unknown token.
    """

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self._stock = _build(definition)
        self._controls: dict[str, int] = {
            token.content: token_id
            for token_id, token in self._stock.get_added_tokens_decoder().items()
            if token.content.replace("▁", "").strip() and not self._is_unknown(token.content)
        }
        self._control_ids = frozenset(self._controls.values())

    @classmethod
    def from_file(cls, path: Path) -> "Tokenizer":
        with reading(path):
            return cls(path.read_text(encoding="utf-8-sig"))

    def __reduce__(self) -> tuple[type["Tokenizer"], tuple[str]]:
        return Tokenizer, (self.definition,)

    @property
    def control_tokens(self) -> list[str]:
        return list(self._controls)

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self._controls, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def token_id(self, token: str) -> int:
        token_id = self._stock.token_to_id(token)
        if token_id is None:
            raise CheckpointError(
                f"The tokenizer has no token {token}. Use the one that the model was trained with."
            )
        return token_id

    def token(self, token_id: int) -> str:
        token = self._stock.id_to_token(token_id) if 0 <= token_id < 2**32 else None
        if token is None:
            raise CheckpointError(f"The tokenizer has no token {token_id}. Use the model's own.")
        return token

    def trusted(self, text: str) -> list[Part]:
        """A prompt's own text as parts, with the control tokens that it spells marked as such."""
        pieces = self.control_pattern.split(text)
        return [Control(piece) if index % 2 else piece for index, piece in enumerate(pieces)]

    def encode(self, *parts: Part) -> Tokens:
        """Encode the parts as one string, with no tokens added around it."""
        return tuple(self._encode(parts)[0].ids)

    def encode_with_offsets(self, *parts: Part) -> Encoded:
        encoding, spellings = self._encode(parts)
        offsets = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2)
        # The offsets are into the string that was encoded, where a control token may be longer.
        encoded = np.cumsum([0, *map(len, spellings)])
        given = np.cumsum([0, *(len(spelling(part)) for part in parts)])
        starts, ends = (offsets - (encoded - given)[encoded.searchsorted(offsets, "right") - 1]).T
        return Encoded(tuple(encoding.ids), starts, ends)

    def _encode(self, parts: Sequence[Part]) -> tuple[tokenizers.Encoding, list[str]]:
        spellings = list(map(spelling, parts))
        encoding = self._stock.encode("".join(spellings), add_special_tokens=False)
        meant = [self._controls[part.name] for part in parts if isinstance(part, Control)]
        if [token_id for token_id in encoding.ids if token_id in self._control_ids] == meant:
            return encoding, spellings
        return self._guarded.encode(parts)

    def decode(self, ids: Sequence[int]) -> str:
        return self._stock.decode(ids, skip_special_tokens=False)

    def template(self, texts: int) -> list[tuple[int | None, int]]:
        """(id, token type) for each place in the encoding of one text or two. None is a text."""
        pair = self._stock.encode(*"ab"[:texts])
        places: list[tuple[int | None, int]] = []
        previous = None
        for token_id, type_id, text in zip(pair.ids, pair.type_ids, pair.sequence_ids, strict=True):
            if text is None:
                places.append((token_id, type_id))
            elif text != previous:
                places.append((None, type_id))
            previous = text
        return places

    def _is_unknown(self, token: str) -> bool:
        # A model may name another control token, such as <|endoftext|>, as its unknown one.
        return token.strip("<>[]|").lower() in ("unk", "unknown")

    @cached_property
    def _guarded(self) -> "_GuardedTokenizer":
        return _GuardedTokenizer(self.definition, self._controls)


def named_tokens(folder: Checkpoint, tokenizer: Tokenizer, *roles: str) -> dict[str, Sourced]:
    """Tokens such as "cls_token". The ids in some encoders' own configs are wrong."""
    named, tokens = folder.json("tokenizer_config.json"), {}
    for role in roles:
        match named.get(role):
            case str(token) | {"content": str(token)}:
                tokenizer.token_id(token)
                tokens[role] = Sourced(token, "tokenizer_config.json")
            case _:
                raise CheckpointError(f"{folder}/tokenizer_config.json lacks {role}. Add it.")
    return tokens


class Opening:
    """Encodes several texts that open alike as if each were whole, and reads the opening once.

    The endings must all start with the same word or two. The first then shows whether a token ends
    where the opening does. If none does, each text is encoded whole.
    """

    def __init__(self, tokenizer: Tokenizer, *parts: Part) -> None:
        self._tokenizer, self._parts = tokenizer, parts
        self._ids: Tokens = ()

    def encode(self, *ending: Part) -> tuple[Tokens, Tokens]:
        """The opening's tokens, which may be none, and the rest."""
        if self._ids:
            return self._ids, self._tokenizer.encode(*ending)
        whole = self._tokenizer.encode_with_offsets(*self._parts, *ending)
        count = whole.tokens_before(len(spelling(*self._parts)))
        if whole.ids[count:] != self._tokenizer.encode(*ending):
            return (), whole.ids
        self._ids = whole.ids[:count]
        return self._ids, whole.ids[count:]


class _GuardedTokenizer:
    """The same tokenizer, with each control token renamed to a string that nobody can guess.

    Their old spellings are then ordinary characters, and all other text keeps its ids.
    Deleting them would not do: a vocabulary can hold the same strings as ordinary pieces.
    """

    def __init__(self, definition: str, controls: dict[str, int]) -> None:
        secret = secrets.token_hex(16)
        self._aliases = {name: f"<{secret}{token_id}>" for name, token_id in controls.items()}
        spec = json.loads(definition)
        for token in spec["added_tokens"]:
            token["content"] = self._alias(token["content"])
        self._rename_in_model(spec["model"])
        self._tokenizer = _build(json.dumps(spec))

    def encode(self, parts: Sequence[Part]) -> tuple[tokenizers.Encoding, list[str]]:
        spellings = [self._aliases[p.name] if isinstance(p, Control) else p for p in parts]
        return self._tokenizer.encode("".join(spellings), add_special_tokens=False), spellings

    def _alias(self, token: str) -> str:
        return self._aliases.get(token, token)

    def _rename_in_model(self, model: dict[str, Any]) -> None:
        if isinstance(model["vocab"], dict):
            model["vocab"] = {self._alias(piece): i for piece, i in model["vocab"].items()}
        else:  # a unigram model
            model["vocab"] = [[self._alias(piece), score] for piece, score in model["vocab"]]
        if model.get("unk_token"):
            model["unk_token"] = self._alias(model["unk_token"])
        if "merges" in model:
            prefix = model.get("continuing_subword_prefix") or ""
            pairs = [m.split(" ") if isinstance(m, str) else m for m in model["merges"]]
            model["merges"] = [
                [left, right]
                for left, right in pairs
                if self._aliases.keys().isdisjoint((left, right, left + right.removeprefix(prefix)))
            ]


def _build(definition: str) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
