"""Sizes a request's images as a checkpoint's processor does, and gives each its tokens."""

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from jevref.errors import JevrefError, RequestError, first_line, reading
from jevref.extras import require_extra
from jevref.images.sources import Source, too_many
from jevref.plan import Image, Placed, Tokens
from jevref.request import Request
from jevref.settings import Settings, Vision
from jevref.tokenizer import Control, Part, Tokenizer

# The transformers processor, and the tokens before, in and after an image.
_KINDS = {
    "qwen": ("Qwen2VLImageProcessorPil", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    "gemma": ("Gemma4ImageProcessorPil", "<|image>", "<|image|>", "<image|>"),
}


def image_tokens(kind: str) -> Sequence[str]:
    return _KINDS[kind][1:]


class Images:
    """A request's images, in order. It is empty for a request that has none."""

    def __init__(self, request: Request, settings: Settings, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._vision = tokenizer, settings.vision
        self.sources, self._images = request.images, []
        if not request.images:
            return
        assert self._vision is not None  # a decider refuses them otherwise
        if len(request.images) > self._vision.most_images:
            raise too_many(len(request.images), self._vision.most_images)
        try:
            require_extra("images", "Reading images")
        except JevrefError as error:
            raise RequestError(str(error)) from None
        known: dict[bytes, Image] = {}
        for source in request.images:
            image = prepare(source, self._vision)
            self._images.append(known.setdefault(image.digest, image))

    def __len__(self) -> int:
        return len(self._images)

    def parts(self, index: int) -> list[Part]:
        assert self._vision is not None
        start, pad, end = map(Control, image_tokens(self._vision.kind))
        return [start, *[pad] * self._images[index].tokens, end]

    def joined(self, separator: str = "") -> list[Part]:
        return [part for index in range(len(self)) for part in (separator, *self.parts(index))][1:]

    def placed_in(self, ids: Tokens | list[int]) -> tuple[Placed, ...]:
        """Users' text never becomes an image's token, so each run of them is the next image."""
        if self._vision is None or not self._images:
            return ()
        start = self._tokenizer.token_id(image_tokens(self._vision.kind)[0])
        starts = np.flatnonzero(np.array(ids) == start) + 1
        return tuple(map(Placed, starts.tolist(), self._images))


def prepare(source: Source, vision: Vision) -> Image:
    from jevref.images.decoding import decode, shrunk

    picture = shrunk(decode(source, vision.upright_on_white), vision.longest_side)
    processor = _processor(vision.kind, json.dumps(vision.processor))
    try:
        made = processor(images=[picture], return_tensors="np")
    except ValueError as error:
        raise RequestError(
            f"{source.field} cannot be resized: {first_line(error)}. Crop it."
        ) from None
    if vision.kind == "gemma":
        inputs = {name: made[name] for name in ("pixel_values", "image_position_ids")}
        grid = (1, int(made["num_soft_tokens_per_image"][0]))
    else:
        inputs = {"pixel_values": made["pixel_values"], "grid": made["image_grid_thw"][0, 1:]}
        grid = tuple((inputs["grid"] // processor.merge_size).tolist())
    digest = hashlib.sha256()
    for array in inputs.values():
        digest.update(np.ascontiguousarray(array).data)
    return Image(inputs, grid, digest.digest())


@lru_cache(maxsize=8)
def _processor(kind: str, config: str) -> Any:
    with reading("the image processor's settings"):
        return getattr(import_module("transformers"), _KINDS[kind][0]).from_dict(json.loads(config))
