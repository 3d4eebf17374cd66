"""The images in a request, as they were given. Nothing is decoded, fetched or opened here."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jevref.errors import RequestError
from jevref.values import MAX_CHARACTERS, MAX_NESTING, kind_of

MAX_IMAGES = 16


@dataclass(frozen=True)
class Source:
    """A PIL image, bytes, a `Path`, or a string: a data URL or base64, never a path or a URL."""

    content: Any
    field: str
    # In a state that is a list: how many of its other items come before it. None is in front.
    place: int | None = None


def take_images(body: Mapping[str, Any], any_part: bool) -> tuple[Any, list[Source]]:
    """The state without its images, and the images: from `images`, the state and `assets`.

    With `any_part`, whatever looks like an image part is one. Otherwise it must hold an image
    itself, so that a record such as {"image": "a.png"} stays text.
    """
    listed = body.get("images")
    if listed is None:
        listed = []
    elif not isinstance(listed, list | tuple):
        listed = [listed]
    if body.get("media"):
        raise RequestError("media is given, and jevref does not read it. Use images.")
    taker = _Taker(_assets(body.get("assets")), any_part)
    taker.found += [
        _source(one, f"images[{index}]") for index, one in enumerate(listed[: MAX_IMAGES + 1])
    ]
    state = taker.from_state(body["state"])
    if unplaced := [name for name in taker.assets if name not in taker.placed]:
        raise RequestError(
            f"assets has {unplaced[0]!r}, which the state does not name. Images belong to the "
            "state, not to a question."
        )
    if (count := len(taker.found) + max(len(listed) - MAX_IMAGES - 1, 0)) > MAX_IMAGES:
        raise too_many(count, MAX_IMAGES)
    return state, sorted(taker.found, key=lambda one: -1 if one.place is None else one.place)


def too_many(count: int, most: int) -> RequestError:
    return RequestError(f"The request has {count:,} images, and the limit is {most}. Send fewer.")


class _Taker:
    def __init__(self, assets: Mapping[str, Any], any_part: bool) -> None:
        self.assets, self._any_part = assets, any_part
        self.found: list[Source] = []
        self.placed: set[str] = set()
        self._visited = 0

    def from_state(self, state: Any) -> Any:
        alone = _is_image(state) and not isinstance(state, bytes | str)
        if alone or (isinstance(state, str) and any(name in state for name in self.assets)):
            state = [state]
        if not isinstance(state, list | tuple):
            return self._from_within(state, "state", 0)
        items: list[Any] = []
        for index, item in enumerate(state):
            for piece in self._pieces(item):
                if (content := self._content_of(piece)) is None:
                    items.append(self._from_within(piece, f"state[{index}]", 1))
                else:
                    self._add(content, f"state[{index}]", len(items))
        return items

    def _pieces(self, item: Any) -> list[Any]:
        """A string as its runs of text, and an image part for each placeholder."""
        pieces = [item]
        for name, content in self.assets.items():
            cut = []
            for piece in pieces:
                first, *later = piece.split(name) if isinstance(piece, str) else [piece]
                cut += [first, *(one for text in later for one in (_Asset(content), text))]
                self.placed.update([name] * bool(later))
            pieces = cut
        return [
            piece for piece in pieces if len(pieces) == 1 or not isinstance(piece, str) or piece
        ]

    def _from_within(self, value: Any, field: str, depth: int) -> Any:
        """An image that lies deeper goes in front of the state, and leaves its number behind."""
        if depth > MAX_NESTING:
            return value  # which is refused as it is copied
        if isinstance(value, str):
            if depth and _is_image(value):
                return self._add(value, field)
            pieces = self._pieces(value) if self.assets else [value]
            return "".join(
                one if isinstance(one, str) else self._add(one.content, field) for one in pieces
            )
        if depth and _is_image(content := self._content_of(value)):
            return self._add(content, field)
        self._visited += 1
        if self._visited > MAX_CHARACTERS:
            return value  # the same
        if isinstance(value, Mapping):
            return {
                key: self._from_within(one, f"{field}.{key}", depth + 1)
                for key, one in value.items()
            }
        if isinstance(value, list | tuple):
            return [
                self._from_within(one, f"{field}[{i}]", depth + 1) for i, one in enumerate(value)
            ]
        return value

    def _add(self, content: Any, field: str, place: int | None = None) -> str:
        if len(self.found) > MAX_IMAGES:
            raise too_many(len(self.found), MAX_IMAGES)
        self.found.append(_source(content, field, place))
        return f"(image {sum(one.place is None for one in self.found)})"

    def _content_of(self, item: Any) -> Any:
        match item:
            case _Asset(content):
                return content
            case {"type": "image_url", "image_url": {"url": content} | content}:
                return content if self._any_part or _is_image(content) else None
            case {"image": content} if self._any_part or (
                len(item.keys() - {"type"}) == 1 and _is_image(content)
            ):
                return content
        return item if _is_image(item) and not isinstance(item, bytes) else None


@dataclass(frozen=True)
class _Asset:
    content: Any


def _assets(assets: Any) -> dict[str, Any]:
    if not assets:
        return {}
    if not isinstance(assets, Mapping) or not all(
        isinstance(name, str) and name for name in assets
    ):
        raise RequestError("assets must be an object of placeholder to image.")
    if len(assets) > MAX_IMAGES:
        raise too_many(len(assets), MAX_IMAGES)
    return {
        name: one.get("data_base64")
        if isinstance(one, Mapping) and one.get("type") == "image"
        else one
        for name, one in assets.items()
    }


def _source(content: Any, field: str, place: int | None = None) -> Source:
    if not (isinstance(content, str) or _is_image(content)):
        raise RequestError(
            f"{field} is {kind_of(content)}, not an image. Give a data URL; or in Python also a "
            "PIL image, bytes or a Path."
        )
    return Source(content, field, place)


def _is_image(value: Any) -> bool:
    if isinstance(value, str):
        return value.startswith("data:image/")
    pil = sys.modules.get("PIL.Image")  # nobody can hold one of its images without importing it
    return isinstance(value, bytes | os.PathLike) or (
        pil is not None and isinstance(value, pil.Image)
    )
