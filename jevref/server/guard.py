"""What every request passes through: its id, the key, the log, and the last word on errors."""

import hashlib
import hmac
import ipaddress
import logging
import traceback
import uuid
from time import perf_counter
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jevref.server.refusals import Refusal

logger = logging.getLogger("jevref")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """With no key, and unless `open_to_all`, it serves only this machine's programs and pages."""

    def __init__(self, app: ASGIApp, api_key: str | None, open_to_all: bool) -> None:
        self._app, self._open_to_all = app, open_to_all
        self._key = _digest(api_key) if api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id, started, status = f"req_{uuid.uuid4().hex}", perf_counter(), 0

        async def labelled(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                headers["x-typesafe-request-id"] = request_id
                headers["x-content-type-options"] = "nosniff"
            await send(message)

        try:
            self._check(scope["path"], Headers(scope=scope))
            await self._app(scope, receive, labelled)
        except Refusal as refusal:
            await refusal.response()(scope, receive, labelled)
        except Exception as error:
            # Without its message, which may quote the state.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s failed with %s:\n%s", request_id, type(error).__name__, frames)
            if not status:
                failed = Refusal(
                    500, f"The model failed ({type(error).__name__}). See the server's log."
                )
                await failed.response()(scope, receive, labelled)
        if scope["method"] == "POST":
            logger.info("%s %d %.0f ms", request_id, status, 1000 * (perf_counter() - started))

    def _check(self, path: str, headers: Headers) -> None:
        if self._key and path.startswith("/v1"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not given.strip():
                raise Refusal(403, "This server needs an API key. Send Authorization: Bearer KEY.")
            if not hmac.compare_digest(_digest(given.strip()), self._key):
                raise Refusal(401, "The API key is wrong.")
        elif not (self._key or self._open_to_all):
            # Any web page can make a browser call a local port, by its address or by a DNS name.
            addresses = [
                f"//{headers.get('host', 'localhost')}",
                headers.get("origin", "//localhost"),
            ]
            if not all(map(_names_this_machine, addresses)):
                raise Refusal(
                    403,
                    "This server has no API key, so it answers only requests that name localhost. "
                    "Start it with a key, or with --no-auth.",
                )


def _names_this_machine(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _digest(key: str) -> bytes:
    """Of one length whatever the key's, so that comparing gives that away no more than the rest."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
