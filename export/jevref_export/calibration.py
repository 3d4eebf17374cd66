"""The requests that the precisions below fp32 are fitted on, which the gate must never see."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from jevref.errors import JevrefError
from jevref.files import read_requests
from jevref_export.recipe import Recipe
from jevref_verify.fixtures import Fixture, load_fixtures

logger = logging.getLogger("jevref")

MIN_REQUESTS = 2  # one to fit on, and one to judge the fit by
_BUNDLED = Path(__file__).parent / "data" / "calibration.jsonl"


def load_calibration(recipe: Recipe, fixtures: Sequence[Fixture]) -> list[Fixture]:
    """The calibration requests, less any whose state the gate has too."""
    if isinstance(recipe.calibration, str) and Path(recipe.calibration).is_file():
        with read_requests(Path(recipe.calibration)) as entries:
            if "per_kind" in (body if isinstance(body := next(entries).body, dict) else ()):
                raise JevrefError(
                    f"{recipe.calibration} holds temperatures. Give it as --temperatures."
                )
    given = load_fixtures(_BUNDLED if recipe.calibration is None else recipe.calibration)
    gated = set(map(_state, fixtures))
    requests = [request for request in given if _state(request) not in gated]
    shared = len(given) - len(requests)
    if len(requests) < MIN_REQUESTS:
        raise JevrefError(
            f"Calibration needs at least {MIN_REQUESTS} requests with states that the gate's "
            f"fixtures lack, and has {len(requests)}. Give separate sets."
        )
    if shared:
        logger.warning("warning: left out %d calibration requests that the gate has too.", shared)
    if recipe.calibration_sha256 not in (None, digest_of(requests)):
        raise JevrefError(
            "The recipe was fitted on other calibration requests than these. Give the same ones "
            "with --calibration, or search anew with --max-raised."
        )
    return requests


def digest_of(requests: Sequence[Fixture]) -> str:
    """What a manifest says of the requests, which may be private."""
    content = [[request["state"], request["questions"]] for request in requests]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _state(request: Fixture) -> str:
    return json.dumps(request["state"])
