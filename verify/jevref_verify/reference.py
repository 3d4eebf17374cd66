"""A reference's outcomes, worked out once for any number of graphs, and stored as a baseline."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from jevref.decider import Decider
from jevref.errors import JevrefError, validated
from jevref.files import read_json
from jevref.manifest import Source
from jevref_verify.compare import Case
from jevref_verify.environment import environment
from jevref_verify.fixtures import Fixture
from jevref_verify.limits import DEFAULT_LIMITS
from jevref_verify.outcomes import run
from jevref_verify.probes import build_probes

BASELINE_VERSION = 1
_VERSION_KEY = "jevref_baseline"


@dataclass(frozen=True)
class Reference:
    source: Source
    family: str
    backend: str
    precision: str
    settings: dict[str, Any]
    environment: dict[str, Any]
    fixtures: list[Case]
    probes: list[Case] = field(default_factory=list)
    # Probes that share one pass. The last is long.
    mates: list[Case] = field(default_factory=list)

    @classmethod
    def run(
        cls,
        decider: Decider,
        source: Source,
        fixtures: Sequence[Fixture],
        probes: bool,
        plain: Callable[[], Decider] | None = None,
    ) -> "Reference":
        """`plain` gives the decider that answers the probes, if it is not `decider`.

        It is called once `decider` has done its work, so that it can free those weights first.
        """
        info = decider.info
        cases = answered_cases(decider, fixtures, "fixtures")
        probed: list[list[Case]] = []
        if probes:
            groups = build_probes(decider)
            decider = plain() if plain and not info.plain else decider
            for requests, what in zip(groups, ("probes", None), strict=True):
                pairs = zip(requests, run(decider, requests, what), strict=True)
                probed.append([Case(request, outcome, probe=True) for request, outcome in pairs])
        return cls(
            source,
            info.family,
            info.backend,
            info.precision,
            settings_of(decider),
            environment(),
            cases,
            *probed,
        )

    @classmethod
    def read(cls, path: Path) -> "Reference":
        remedy = "Make one with `jevref verify MODEL --save-baseline FILE`."
        if not path.is_file():
            raise JevrefError(f"There is no baseline at {path}. {remedy}")
        content = read_json(path)
        if not isinstance(content, dict) or _VERSION_KEY not in content:
            raise JevrefError(f"{path} is not a baseline. {remedy}")
        if (version := content.pop(_VERSION_KEY)) != BASELINE_VERSION:
            raise JevrefError(
                f"{path} is a baseline of version {version!r}, and this jevref reads "
                f"{BASELINE_VERSION}. Upgrade jevref."
            )
        reference = validated(cls, content, path)
        if reference.precision not in DEFAULT_LIMITS:
            raise JevrefError(f"{path} has the unknown precision {reference.precision!r}. {remedy}")
        if not any(case.outcome.answers for case in reference.fixtures):
            raise JevrefError(f"{path} holds no answers, so nothing can be compared. {remedy}")
        for case in reference.cases:
            if "id" not in case.request or not all(
                answer.probabilities for answer in case.outcome.answers.values()
            ):
                raise JevrefError(f"{path} has an incomplete request or answer. {remedy}")
        return reference

    def write(self, stream: TextIO) -> None:
        for case in self.cases:
            if case.outcome.status == "broken":
                raise JevrefError(
                    f"{self.source} cannot be a baseline. On request {case.request['id']!r}, "
                    f"{case.outcome.message}"
                )
        content = {
            _VERSION_KEY: BASELINE_VERSION,
            **asdict(self),
            "source": self.source.model_dump(),
        }
        print(json.dumps(content), file=stream)

    def without_images(self) -> "Reference":
        return replace(
            self, fixtures=[one for one in self.fixtures if not one.request.get("images")]
        )

    @property
    def cases(self) -> list[Case]:
        return [*self.fixtures, *self.probes, *self.mates]

    def __str__(self) -> str:
        return f"{self.source} in {self.backend} {self.precision}"


def settings_of(decider: Decider) -> dict[str, Any]:
    return decider.info.settings.model_dump(mode="json", exclude={"origins", "vision"})


def answered_cases(decider: Decider, requests: Sequence[Fixture], what: str) -> list[Case]:
    """Raises if there is nothing in them to compare."""
    if not requests:
        raise JevrefError(f"There are no {what}, so nothing can be compared. Give some.")
    outcomes = run(decider, requests, what)
    if not any(outcome.answers or outcome.status == "broken" for outcome in outcomes):
        reason = outcomes[0].message and f" The first refusal: {outcomes[0].message}"
        raise JevrefError(
            f"{decider.info.model} answers none of the {len(requests)} {what}, so nothing can be "
            f"compared.{reason}"
        )
    return list(map(Case, requests, outcomes))
