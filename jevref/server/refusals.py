"""The protocol's shapes for refusing a request."""

import json
import re
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "authentication_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    415: "invalid_request_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_FIELD = re.compile(r"(state|questions|model|images|assets)\b")


class Refusal(Exception):
    """Ends a request with an HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> Response:
        message = str(self)
        if self.status == 422:
            field = _FIELD.match(message)
            fault = {
                "loc": ["body", *(field.groups() if field else ())],
                "msg": message,
                "type": "value_error",
            }
            return json_response({"detail": [fault]}, 422)
        headers = {401: {"WWW-Authenticate": "Bearer"}, 529: {"Retry-After": "1"}}.get(self.status)
        detail = {"error_type": _ERROR_TYPES.get(self.status, "api_error"), "message": message}
        return json_response({"detail": detail}, self.status, headers)


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """In ASCII, since a message may quote text that is not valid Unicode."""
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")
