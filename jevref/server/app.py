"""The routes."""

import asyncio
import base64
import hashlib
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from jevref.decider import Decider
from jevref.errors import RequestError
from jevref.result import Result
from jevref.server import schema
from jevref.server.batcher import Batcher, Ticket
from jevref.server.bodies import read_body
from jevref.server.guard import Guard
from jevref.server.limits import Limits
from jevref.server.refusals import Refusal, json_response

_ALIAS = "jev-latest"
_CLIENT_LEFT = 499  # for the log: nobody is there to read it


class _Service:
    def __init__(self, deciders: Mapping[str, Decider], limits: Limits) -> None:
        self.batchers = {name: Batcher(decider, limits) for name, decider in deciders.items()}
        self._limits, self._in_flight = limits, 0

    async def decide(self, request: Request) -> Response:
        """Answer typed questions about a state. `?prompts=true` adds what the model saw."""
        limits = self._limits
        if self._in_flight >= limits.max_in_flight:
            raise Refusal(529, f"{limits.max_in_flight} requests are in flight. Try again shortly.")
        self._in_flight += 1
        try:
            async with asyncio.timeout(limits.deadline):
                body = await read_body(request, limits.max_body_bytes)
                name = self.named(body.get("model"))
                ticket = self.batchers[name].submit(body)
                result = await _unless_the_client_leaves(ticket, request)
        except RequestError as error:
            raise Refusal(422, str(error)) from None
        except TimeoutError:
            raise Refusal(
                504, f"The request passed its deadline of {limits.deadline:g} s. Send less."
            ) from None
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        finally:
            self._in_flight -= 1
        content = (
            result.to_dict() | {"model": name} | ({"cuts": result.cuts} if result.cuts else {})
        )
        if request.query_params.get("prompts") == "true":
            content["prompts"] = await asyncio.to_thread(
                lambda: [one.text for one in result.prompts]
            )
        timings = {"queue": ticket.waited, **result.timings}
        timing = ", ".join(f"{step};dur={1000 * seconds:.2f}" for step, seconds in timings.items())
        return json_response(content, headers={"Server-Timing": timing})

    def named(self, model: Any) -> str:
        if model is not None and not isinstance(model, str):
            raise RequestError(f"model is not a string. Give a name such as {_ALIAS!r}.")
        if model in self.batchers:
            return str(model)
        if model is None or model.startswith("jev-"):
            return next(iter(self.batchers))
        served = ", ".join([*self.batchers, _ALIAS])
        raise Refusal(404, f"There is no model {model[:100]!r}. Use one of: {served}.")


async def _unless_the_client_leaves(ticket: Ticket, request: Request) -> Result:
    # The body has been read, so the next message can only be that the client has gone.
    answered, left = asyncio.wrap_future(ticket.future), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answered, left], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if not answered.done():
            raise ClientDisconnect
        return answered.result()
    finally:
        left.cancel()
        if answered.cancel():
            ticket.abandon()


def make_app(
    deciders: Mapping[str, Decider],
    limits: Limits | None = None,
    api_key: str | None = None,
    open_to_all: bool = False,
) -> FastAPI:
    """An ASGI app that serves each decider under its name. The first answers to any `jev-*`."""
    limits = limits or Limits()
    service, started = _Service(deciders, limits), date.today().isoformat()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        for batcher in service.batchers.values():
            await asyncio.to_thread(batcher.stop)

    app = FastAPI(title="jevref", version=version("jevref"), lifespan=lifespan, redoc_url=None)
    app.add_middleware(Guard, api_key=api_key, open_to_all=open_to_all)
    app.add_exception_handler(HTTPException, _no_such_route)  # type: ignore[arg-type]
    app.post(
        "/v1/systemone",
        responses=schema.RESPONSES,
        openapi_extra={"requestBody": schema.request_body()},
    )(service.decide)

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        """The models that are served. `release_date` is the day on which the server started."""
        listed = [
            {"name": name, "release_date": started, **_about(one)} for name, one in deciders.items()
        ]
        alias = {**listed[0], "name": _ALIAS, "alias_of": listed[0]["name"]}
        return {"models": [*listed, *[alias] * (_ALIAS not in deciders)]}

    @app.get("/v1/limits")
    async def limits_of(model: str | None = None) -> dict[str, Any]:
        """The limits on a request to one model: by default, the first."""
        decider = deciders[service.named(model)]
        rules, settings = decider.family.rules, decider.info.settings
        return {
            "max_answers_per_question": rules.choices[1],
            "max_levels": rules.levels[1],
            "max_questions": min(rules.questions[1], limits.max_questions),
            "max_images": settings.vision.most_images if settings.vision else 0,
            "max_body_bytes": limits.max_body_bytes,
            "max_input_tokens": settings.max_length,
            "max_total_input_tokens": limits.max_tokens,
            "max_concurrent_requests": limits.max_in_flight,
            "deadline_seconds": limits.deadline,
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    page = Path(__file__).with_name("playground.html").read_text(encoding="utf-8")

    @app.get("/", include_in_schema=False)
    async def playground() -> Response:
        return Response(
            page, headers={"Content-Security-Policy": _policy(page)}, media_type="text/html"
        )

    return app


def _about(decider: Decider) -> dict[str, Any]:
    info = decider.info
    return {
        "description": f"{info.family} on {info.torso}, {info.backend} {info.precision}",
        "images": info.settings.vision is not None,
    }


def _no_such_route(_: Request, error: HTTPException) -> Response:
    hint = " The base URL must not end in /v1." * (error.status_code == 404)
    response = Refusal(
        error.status_code, f"{error.detail}. See /docs for the routes.{hint}"
    ).response()
    response.headers.update(error.headers or {})
    return response


def _policy(page: str) -> str:
    """The page may run its own script and style, call this server, and do nothing else."""
    rules = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for kind, inline in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()
        rules.append(f"{kind}-src 'sha256-{digest}'")
    return "; ".join(rules)
