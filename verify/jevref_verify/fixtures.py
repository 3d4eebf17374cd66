"""The requests on which deciders are compared."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jevref.errors import JevrefError, RequestError
from jevref.files import read_requests
from jevref.questions import Choice, Noul, Score
from jevref.request import parse_questions_of

Fixture = Mapping[str, Any]
# A file, the name of a bundled set, or the requests themselves.
Fixtures = str | os.PathLike[str] | Sequence[Fixture]

_BUNDLED = Path(__file__).parent / "data" / "fixtures.jsonl"
BUNDLED_SETS = {"standard": slice(None), "quick": slice(6)}


def load_fixtures(fixtures: Fixtures) -> list[Fixture]:
    """Requests, each with an `id`. A malformed one is an error: it would go uncompared."""
    if isinstance(fixtures, str) and fixtures in BUNDLED_SETS:
        return load_fixtures(_BUNDLED)[BUNDLED_SETS[fixtures]]
    if not isinstance(fixtures, str | os.PathLike):
        return [_checked(body, number, "The list") for number, body in enumerate(fixtures, 1)]
    loaded = []
    with read_requests(Path(fixtures)) as entries:
        for entry in entries:
            if entry.error:
                raise JevrefError(f"{fixtures}, request {entry.number}: {entry.error}")
            loaded.append(_checked(entry.body, entry.number, fixtures))
    return loaded


def _checked(body: Any, number: int, origin: object) -> Fixture:
    try:
        parse_questions_of(body)
    except RequestError as error:
        raise JevrefError(f"{origin}, request {number}: {error}") from None
    # As plain JSON, so that it can be stored in a baseline or among the worst requests.
    return json.loads(json.dumps({"id": number, **body}, default=_as_json))


def _as_json(value: Any) -> Any:
    if isinstance(value, Choice | Score | Noul):
        return value.to_dict()
    return dict(value) if isinstance(value, Mapping) else str(value)
