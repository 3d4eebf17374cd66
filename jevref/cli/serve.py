"""`jevref serve`."""

import logging
import math
import signal
import socket
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jevref.cli import options
from jevref.errors import JevrefError
from jevref.extras import require_extra
from jevref.server.limits import Limits

if TYPE_CHECKING:
    from jevref.decider import Decider

logger = logging.getLogger("jevref")


def _access(*names: str, help: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Access", **more)


def _limit(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Limits")


def serve(
    models: options.Models,
    host: Annotated[str, _access(help="Any but this machine's own needs a key.")] = "127.0.0.1",
    port: Annotated[int, _access(help="0 takes any that is free.", min=0, max=65535)] = 8000,
    api_key: Annotated[
        str | None, _access(help="The bearer token that /v1 asks for.", envvar="JEVREF_API_KEY")
    ] = None,
    no_auth: Annotated[
        bool, _access("--no-auth", help="Answer anybody who can reach the port.")
    ] = False,
    max_body_bytes: Annotated[
        int, _limit("In a body, before and after decompressing.")
    ] = Limits.max_body_bytes,
    max_questions: Annotated[int, _limit("In a request.")] = Limits.max_questions,
    max_tokens: Annotated[
        int, _limit("That one request makes the model read.")
    ] = Limits.max_tokens,
    max_in_flight: Annotated[
        int, _limit("Requests that are waiting or running.")
    ] = Limits.max_in_flight,
    deadline: Annotated[float, _limit("Seconds for a request.")] = Limits.deadline,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
    base: options.Base = None,
    precision: Annotated[
        str | None,
        options.running("An export's graphs, such as fp32,int8. By default its most exact."),
    ] = None,
    device: options.Device = None,
    device_map: options.DeviceMap = None,
    provider: options.Provider = None,
    dtype: options.Dtype = None,
    max_length: options.MaxLength = None,
    truncate: options.Truncate = True,
    calibration: options.Calibration = None,
) -> None:
    """Serve models on /v1/systemone, with a playground at /."""
    require_extra("serve", "jevref serve")
    import uvicorn

    from jevref.loading import load
    from jevref.server.app import make_app
    from jevref.variants import variants_of

    limits = Limits(max_body_bytes, max_questions, max_tokens, max_in_flight, deadline)
    if api_key is not None and not (
        api_key and api_key.isascii() and api_key.isprintable() and " " not in api_key
    ):
        raise JevrefError("The API key must be printable ASCII without spaces, and not empty.")
    found_by = {"family": family, "revision": revision, "subfolder": subfolder}
    if len(models) > 1 and (base or any(found_by.values())):
        raise JevrefError(
            "--family, --revision, --subfolder and --base describe one model. Name one."
        )
    with _bound(host, port, protected=bool(api_key or no_auth)) as listener:
        deciders: dict[str, Decider] = {}
        for variant in variants_of(
            models,
            options.split_list(precision),
            device,
            provider,
            dtype,
            found_by,
            every_graph=False,
        ):
            logger.info("Loading %s", variant)
            decider = load(
                variant.model,
                **variant.options,
                base=base,
                device_map=device_map,
                max_length=max_length,
                truncate=truncate,
                calibration=calibration,
            )
            deciders[_name(variant.label, decider, deciders)] = decider
        config = uvicorn.Config(
            make_app(deciders, limits, api_key, open_to_all=no_auth),
            log_level="error",
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=math.ceil(deadline) + 1,
        )
        listener.listen(config.backlog)
        address = f"[{host}]" if ":" in host else host
        logger.info(
            "Serving %s at http://%s:%d", ", ".join(deciders), address, listener.getsockname()[1]
        )
        server = uvicorn.Server(config)
        # uvicorn drains on these, and then raises them again. A drained server has not failed.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])


def _bound(host: str, port: int, protected: bool) -> socket.socket:
    """Before the models are loaded, so that a port that is taken costs no wait."""
    from jevref.server.guard import is_loopback

    if not (protected or is_loopback(host)):
        raise JevrefError(
            f"{host or 'Every address'} can be reached from other machines, so it needs an API "
            "key. Set JEVREF_API_KEY, or pass --no-auth to answer anybody."
        )
    listener = None
    try:
        *kind, _, address = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        listener = socket.socket(*kind)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        if listener:
            listener.close()
        raise JevrefError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another."
        ) from None
    return listener


def _name(label: str, decider: "Decider", taken: "dict[str, Decider]") -> str:
    """A hub id or a folder's own name, never its path; with the precision where that is needed."""
    names = [label, f"{label}:{decider.info.precision}", f"{label}:{len(taken) + 1}"]
    exact = decider.info.precision == "fp32"
    return next(name for name in names[bool(taken) and not exact :] if name not in taken)
