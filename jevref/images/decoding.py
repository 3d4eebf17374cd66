"""From a source to an RGB image. The limits on bytes and pixels hold before any is decoded."""

import base64
import binascii
import io
import os
import warnings
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from jevref.errors import RequestError, first_line
from jevref.images.sources import Source

MAX_BYTES = 20 * 2**20
MAX_PIXELS = 50_000_000

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")  # some others are read by running a program


def decode(source: Source, upright_on_white: bool) -> Image.Image:
    """With `upright_on_white`, EXIF turns the image, and what is transparent becomes white."""
    content, field = source.content, source.field
    data = None if isinstance(content, Image.Image) else _bytes_of(source)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = content if data is None else Image.open(io.BytesIO(data), formats=_FORMATS)
        if not 0 < image.width * image.height <= MAX_PIXELS:
            raise Image.DecompressionBombError
        if not upright_on_white:
            return image.convert("RGB")
        image = ImageOps.exif_transpose(image).convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    except Image.DecompressionBombError:
        raise RequestError(
            f"{field} has no pixels, or more than the limit of {MAX_PIXELS:,}. Resize it."
        ) from None
    except UnidentifiedImageError:
        raise RequestError(
            f"{field} is not an image in {', '.join(_FORMATS)}. Save it as one."
        ) from None
    except Exception as error:  # each decoder fails in its own way
        raise RequestError(
            f"{field} is a broken image: {first_line(error)}. Save it again."
        ) from None


def shrunk(image: Image.Image, longest_side: int | None) -> Image.Image:
    if not longest_side or (scale := longest_side / max(image.size)) >= 1:
        return image
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def _bytes_of(source: Source) -> bytes:
    content, field = source.content, source.field
    if isinstance(content, os.PathLike):
        try:
            with Path(content).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise RequestError(
                f"{field}: cannot read {content}: {error.strerror}. Check the path."
            ) from None
    elif isinstance(content, str) and len(content) <= 2 * MAX_BYTES:
        encoded = content.partition(";base64,")[2] if content.startswith("data:") else content
        try:
            content = base64.b64decode("".join(encoded.split()), validate=True)
        except (binascii.Error, ValueError):
            raise RequestError(
                f"{field} is not a data URL or base64. jevref fetches no URL, and opens a file "
                "only if it is given as a Path."
            ) from None
    if len(content) > MAX_BYTES:
        raise RequestError(f"{field} has more than the limit of {MAX_BYTES:,} bytes. Shrink it.")
    return bytes(content)
