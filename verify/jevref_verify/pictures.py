"""Requests with images, for the gate and for calibration. They are drawn here, from a seed."""

import base64
import io
import random

from PIL import Image, ImageDraw

from jevref.decider import Decider
from jevref_verify.fixtures import Fixture

# Wide, tall, square, tiny, and sizes that no patch divides.
_SIZES = [(320, 200), (96, 270), (224, 224), (31, 17), (413, 301), (150, 150)]
_STATES = ["The customer sent this with their claim.", "Taken at the loading bay on Monday."]
_QUESTIONS = {
    "damaged": {"type": "noul", "instructions": "The picture shows something damaged."},
    "colour": {
        "type": "choice",
        "instructions": "Which colour covers most of it?",
        "criteria": {"red": None, "green": None, "blue": None, "none": "no colour stands out"},
    },
    "busy": {
        "type": "score",
        "instructions": "How busy is the picture?",
        "criteria": ["blank", "bare", "plain", "varied", "busy", "chaotic"],
    },
}


def image_requests(decider: Decider, seed: int) -> list[Fixture]:
    """One for each size. They have a state, and the last has two images, where the model allows."""
    vision, rng = decider.info.settings.vision, random.Random(seed)
    assert vision is not None
    requests: list[Fixture] = []
    for number, size in enumerate(_SIZES):
        sizes = [size, _SIZES[3]][: min(vision.most_images, 1 + (size == _SIZES[-1]))]
        state = "" if vision.replaces_state else _STATES[number % len(_STATES)]
        images = [_picture(one, rng) for one in sizes]
        name = f"image: {size[0]} x {size[1]}"
        requests.append({"id": name, "state": state, "images": images, "questions": _QUESTIONS})
    return requests


def _picture(size: tuple[int, int], rng: random.Random) -> str:
    def colour() -> tuple[int, ...]:
        return tuple(rng.randrange(256) for _ in range(3))

    image, file = Image.new("RGB", size, colour()), io.BytesIO()
    pen = ImageDraw.Draw(image)
    for _ in range(rng.randint(3, 12)):
        (left, right), (top, bottom) = (sorted(rng.sample(range(side), 2)) for side in size)
        shape = rng.choice([pen.ellipse, pen.rectangle])
        shape((left, top, right, bottom), fill=colour(), outline=colour())
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
