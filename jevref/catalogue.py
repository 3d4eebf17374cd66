"""The published checkpoints. An alias pins a revision, since makers replace weights in place."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Published:
    alias: str  # empty where no revision is known to pin
    family: str
    repository: str
    revision: str
    parameters: str
    licence: str


@cache
def catalogue() -> list[Published]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return [Published(**row) for row in csv.DictReader(file)]


def aliases() -> dict[str, Published]:
    return {published.alias: published for published in catalogue() if published.alias}
