"""What a network is told of the images in a pass, beside the tokens."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jevref.plan import Arrays, Image, Row


def image_inputs(
    rows: Sequence[Row], paths: Sequence[NDArray[np.int64]], shape: tuple[int, ...], width: int
) -> Arrays:
    """`paths` has each row's tokens, as flat indices into `input_ids`, which has `shape`.

    `image_features` [1 + image tokens, width] opens with a line of zeros. `image_slots` is each
    token's line there, and `image_ahead` how many tokens of its own image follow it.
    `rotary_positions` [3, ...] is in time, height and width.
    """
    size = int(np.prod(shape))
    slots, ahead, rotary = (
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
        np.zeros((3, size), np.int64),
    )
    features, first_lines = [np.zeros((1, width), np.float32)], dict[Image, int]()
    for row, path in zip(rows, paths, strict=True):
        positions = np.tile(np.arange(len(row)), (3, 1))
        for start, image in row.images:
            assert image.features is not None
            if image not in first_lines:
                first_lines[image] = sum(map(len, features))
                features.append(image.features)
            own, within = slice(start, start + image.tokens), np.arange(image.tokens)
            slots[path[own]], ahead[path[own]] = first_lines[image] + within, within[::-1]
            # An image takes up as many positions as its longer side has tokens.
            positions[:, own] = positions[0, start] + np.stack(
                [0 * within, *np.divmod(within, image.grid[1])]
            )
            positions[:, own.stop :] -= image.tokens - max(image.grid)
        rotary[:, path[: len(row)]] = positions
    return {
        "image_features": np.concatenate(features),
        "image_slots": slots.reshape(shape),
        "image_ahead": ahead.reshape(shape),
        "rotary_positions": rotary.reshape(3, *shape),
    }
