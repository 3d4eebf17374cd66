"""The JSON values that requests are made of."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import TypeAlias

from jevref.errors import RequestError

Json: TypeAlias = "str | int | float | bool | list[Json] | dict[str, Json] | None"

MAX_NESTING = 64
MAX_CHARACTERS = 8_000_000


class JsonCopier:
    """Copies the parts of one request as plain JSON, and holds them to the limits on size."""

    def __init__(self) -> None:
        self._characters = 0

    def copy(self, value: object, field: str, depth: int = 0) -> Json:
        self._characters += len(value) if isinstance(value, str) else 1
        if self._characters > MAX_CHARACTERS:
            raise RequestError(
                f"{field} takes the request past {MAX_CHARACTERS:,} characters. Send less text."
            )
        if depth > MAX_NESTING:
            top = field.split(".")[0].split("[")[0]
            raise RequestError(f"{top} is nested more than {MAX_NESTING} deep. Flatten it.")
        match value:
            case str():
                return _valid_text(value, field)
            case float() if not math.isfinite(value):
                raise RequestError(f"{field} is {value}, which JSON lacks. Use null or a string.")
            case float():
                return float(value)  # numpy's subclass prints differently
            case int() if value.bit_length() > 1024:
                raise RequestError(f"{field} is an integer of over 1,024 bits. Use a string.")
            case None | int():
                return value
            case list() | tuple():
                return [self.copy(item, f"{field}[{i}]", depth + 1) for i, item in enumerate(value)]
            case Mapping():
                keys = distinct_keys([self.copy(key, field, depth) for key in value], field)
                return {
                    key: self.copy(item, f"{field}.{key}", depth + 1)
                    for key, item in zip(keys, value.values(), strict=True)
                }
        raise RequestError(
            f"{field} is of type {type(value).__name__}, which is not JSON. "
            "Use strings, numbers, booleans, None, lists and dicts."
        )


def _valid_text(text: str, field: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(
            f"{field!a} is not valid Unicode at character {error.start + 1}. "
            "If it comes from a file, save that as UTF-8."
        ) from None
    return text


def distinct_keys(labels: Iterable[Json], field: str) -> list[str]:
    """Labels as the keys of an object. Numbers and booleans are spelt as JSON spells them."""
    keys: dict[str, None] = {}
    for label in labels:
        if label is None or isinstance(label, list | dict):
            raise RequestError(f"{field} has {kind_of(label)} as a key. Use strings.")
        key = as_text(label)
        if key in keys:
            raise RequestError(f"{field} has {key!r} twice. Give each entry its own key.")
        keys[key] = None
    return list(keys)


def as_text(value: Json) -> str:
    """A string as it is; anything else as Python's JSON, with non-ASCII characters kept."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def compact_json(value: Json, sort_keys: bool = False) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)


def as_sorted_text(value: Json) -> str:
    """A string as it is; anything else as JSON without spaces, with its keys sorted."""
    return value if isinstance(value, str) else compact_json(value, sort_keys=True)


def kind_of(value: object) -> str:
    """What to call a value's type in a message."""
    match value:
        case None:
            return "null"
        case bool():
            return "a boolean"
        case int() | float():
            return "a number"
        case str():
            return "a string"
        case list() | tuple():
            return "a list"
        case Mapping():
            return "an object"
    return f"of type {type(value).__name__}"


def refuse_misspelt(given: Collection[str], known: Collection[str], where: str) -> None:
    """Refuse a field that is nearly an absent known one: ignoring it would change the answer."""
    absent = [name for name in known if name not in given]
    for name in given:
        if name not in known and (meant := get_close_matches(name.lower(), absent, 1, 0.85)):
            raise RequestError(f"{where} has the unknown field {name!r}. Write {meant[0]!r}.")
