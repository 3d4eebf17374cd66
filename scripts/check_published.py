#!/usr/bin/env python3
"""Check published checkpoints: each must load, answer an obvious request sensibly, and agree with
its maker's package if that is installed.

    python scripts/check_published.py                    # those of up to 1B parameters
    python scripts/check_published.py --billions 30      # all of them
    python scripts/check_published.py laya open-jev      # by alias, hub id or folder

Exits 0 if all that could be fetched pass, 1 if any fails, and 2 if none could be fetched.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jevref
from jevref.catalogue import Published, catalogue
from jevref.checkpoint import Checkpoint
from makers import MAKERS

STATE = "My card was stolen last night and somebody is using it. Please block it at once."
QUESTIONS = {
    "topic": {
        "type": "choice",
        "instructions": "What is the message about?",
        "criteria": {"recipe": "a cooking recipe", "card": "a stolen card", "rain": "the weather"},
    },
    "stolen": {"type": "noul", "instructions": "The customer's card was stolen."},
    "holiday": {"type": "noul", "instructions": "The customer is booking a holiday."},
}
MAKER_TOLERANCE = 1e-3  # makers round to 4 decimals, and some merge no LoRA
# What jev-web publishes from open-jev's 4-bit graph, and so to be compared loosely.
OPEN_JEV = ("I was charged twice for the same order.", "The customer is asking for a refund.", 0.92)
ARITHMETIC_ONLY = "HuggingFaceTB/SmolLM2-135M-Instruct"  # too small to answer sensibly


def faults(model: str, notes: list[str]) -> Iterator[str]:
    with jevref.load(model) as decider:
        info, answers = decider.info, decider.decide(STATE, QUESTIONS).answers
        if info.family == "open-jev":
            state, statement, published = OPEN_JEV
            got = decider.decide(state, [jevref.Noul(statement)]).answers["0"].probabilities["true"]
            if abs(got - published) > 0.1:
                yield f"gives {got:.2f} where jev-web publishes {published}"
    stolen, holiday = (answers[name].probabilities["true"] for name in ("stolen", "holiday"))
    if info.model == ARITHMETIC_ONLY:
        notes.append("its sense was not checked")
    elif answers["topic"].choice != "card" or not holiday < 0.5 < stolen:
        yield f"picks {answers['topic'].choice}, with stolen {stolen:.2f} and holiday {holiday:.2f}"

    if info.family in MAKERS:
        with tempfile.TemporaryDirectory() as aside:
            copy = shutil.copytree(Checkpoint.open(model).folder, Path(aside, "checkpoint"))
            try:
                theirs = MAKERS[info.family](copy)(STATE, QUESTIONS)
            except ModuleNotFoundError as error:
                notes.append(f"not compared with its maker, as {error.name} is not installed")
                return
        change = max(
            abs(ours - other)
            for name, answer in answers.items()
            for ours, other in zip(answer.probabilities.values(), theirs[name], strict=True)
        )
        notes.append(f"within {change:.1e} of its maker")
        if not change <= MAKER_TOLERANCE:
            yield "differs from its maker"


def billions(published: Published) -> float:
    size = published.parameters.removeprefix("E")
    return float(size[:-1]) / (1000 if size.endswith("M") else 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--billions", type=float, default=1, help="the largest size to check")
    args = parser.parse_args()
    listed = [one.alias or one.repository for one in catalogue() if billions(one) <= args.billions]

    passed = failed = unreachable = 0
    for model in args.models or listed:
        try:
            Checkpoint.open(model)
        except jevref.CheckpointError as error:
            unreachable += 1
            print(f"{model}: not checked: {error}", flush=True)
            continue
        notes: list[str] = []
        try:
            found = list(faults(model, notes))
        except Exception as error:  # one checkpoint's failure must not hide the others'
            found = [f"{type(error).__name__}: {error}"]
        passed, failed = passed + (not found), failed + bool(found)
        print(f"{model}: {'; '.join(['FAILED' if found else 'ok', *found, *notes])}", flush=True)
    print(f"{passed} ok, {failed} failed, {unreachable} could not be fetched")
    return 1 if failed else 0 if passed else 2


if __name__ == "__main__":
    sys.exit(main())
