"""From an HTTP body to a request: capped, decompressed, and with any multipart assets in place."""

import gzip
import io
import sys
import zlib
from collections.abc import AsyncGenerator
from typing import Any

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from jevref.errors import RequestError
from jevref.files import parse_json
from jevref.images.sources import MAX_IMAGES
from jevref.server.refusals import Refusal
from jevref.values import kind_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LARGEST_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 25}  # 32 MB


async def read_body(request: Request, limit: int) -> dict[str, Any]:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > limit:
            raise _too_large(limit)
    body = _decompressed(bytes(data), request.headers.get("content-encoding", "identity"), limit)
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _from_parts(request, body, limit)
    return _parsed(body)


def _decompressed(data: bytes, encoding: str, limit: int) -> bytes:
    match encoding.strip().lower():
        case "identity" | "":
            return data
        case "zstd":
            file: Any = zstd.ZstdFile(io.BytesIO(data), options=_LARGEST_WINDOW)
        case "gzip":
            file = gzip.GzipFile(fileobj=io.BytesIO(data))
        case _:
            raise Refusal(415, f"Content-Encoding is {encoding[:40]!r}. Use zstd, gzip or none.")
    try:
        with file:
            data = file.read(limit + 1)
    except (zstd.ZstdError, zlib.error, OSError, EOFError):
        raise Refusal(400, f"The body is not valid {encoding}. Compress it again.") from None
    if len(data) > limit:
        raise _too_large(limit)
    return data


def _parsed(data: bytes) -> dict[str, Any]:
    body = parse_json(data.decode("utf-8-sig", "surrogateescape"))
    if not isinstance(body, dict):
        raise RequestError(
            f"The body is {kind_of(body)}. Send an object with 'state' and 'questions'."
        )
    return body


async def _from_parts(request: Request, data: bytes, limit: int) -> dict[str, Any]:
    """The part `request` is the JSON, in which each asset names the part that has its bytes."""

    async def whole() -> AsyncGenerator[bytes, None]:
        yield data

    most = MAX_IMAGES + 1
    parser = MultiPartParser(
        request.headers, whole(), max_files=most, max_fields=most, max_part_size=limit
    )
    parser.spool_max_size = limit  # users' images stay off the disk
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError, KeyError) as error:
        raise Refusal(400, f"The multipart body cannot be read: {error}") from None
    parts = {
        name: await one.read() if isinstance(one, UploadFile) else one.encode()
        for name, one in form.items()
    }
    await form.close()
    if "request" not in parts:
        raise RequestError("The multipart body has no part named 'request'. Put the JSON there.")
    body = _parsed(parts["request"])
    assets = body.get("assets")
    for name, asset in assets.items() if isinstance(assets, dict) else ():
        if isinstance(asset, dict) and "part" in asset:
            if not isinstance(asset["part"], str) or asset["part"] not in parts:
                raise RequestError(f"assets.{name} names a part that the body lacks. Add it.")
            body["assets"][name] = parts[asset["part"]]
    return body


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"The body has more than the limit of {limit:,} bytes. Send less.")
