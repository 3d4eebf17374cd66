"""The requests that quantisation learns from, which the gate must never see."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from jevref.errors import JevrefError
from jevref_verify.fixtures import Fixture, Fixtures, load_fixtures

logger = logging.getLogger("jevref")

MIN_REQUESTS = 2  # one to fit on, and one to judge the fit by
_BUNDLED = Path(__file__).parent / "data" / "calibration.jsonl"


def load_calibration(calibration: Fixtures | None, fixtures: Sequence[Fixture]) -> list[Fixture]:
    """The calibration requests, less any whose state the gate has too."""
    given = load_fixtures(_BUNDLED if calibration is None else calibration)
    gated = set(map(_state, fixtures))
    requests = [request for request in given if _state(request) not in gated]
    shared = len(given) - len(requests)
    if len(requests) < MIN_REQUESTS:
        raise JevrefError(
            f"int8 needs at least {MIN_REQUESTS} calibration requests with states that the gate's "
            f"fixtures lack, and has {len(requests)}. Give separate sets."
        )
    if shared:
        logger.warning("warning: left out %d calibration requests that the gate has too.", shared)
    return requests


def _state(request: Fixture) -> str:
    return json.dumps(request["state"], default=dict)
