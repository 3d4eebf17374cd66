"""Seeded random requests through jevref and through the makers' own packages."""

import random

import numpy as np
import pytest

import tiny
from makers import MAKERS

pytestmark = pytest.mark.makers


def varied_requests(count):
    """Long states, long and structured descriptions, and one-sided nouls among ordinary ones."""
    rng = random.Random(20)
    for request in tiny.random_requests(count, seed=20):
        if rng.random() < 0.1:
            text = tiny.random_text(rng, 700)
            request["state"] = rng.choice([text, [text, {"n": 1e-7}]])
        for question in request["questions"].values():
            odd = rng.choice([tiny.random_text(rng, 40), {"é": [1.0, None]}, "", None])
            if question["type"] == "noul" and rng.random() < 0.5:
                question["criteria"] = {rng.choice(["true", "false"]): odd}
            elif question["type"] == "choice":
                question["criteria"]["k1"] = odd
            if rng.random() < 0.1:
                question["instructions"] = rng.choice([tiny.random_text(rng, 200), {"ask": "café"}])
        yield request


@pytest.mark.parametrize("name", ["laya", "strands", "strands-gemma4", "vega", "vega-u"])
def test_random_requests_agree_within_the_makers_rounding(
    checkpoint, decider, tmp_path, monkeypatch, name
):
    folder = tiny.copy_folder(checkpoint(name), tmp_path)
    monkeypatch.chdir(folder)  # the makers look for the base in the current folder
    maker = MAKERS[decider(name).info.family](folder)
    requests = list(varied_requests(300))
    changes, cut = [], 0
    for request, result in zip(requests, decider(name).decide_many(requests), strict=True):
        theirs = np.concatenate(list(maker(**request).values()))
        changes.append(abs(tiny.probabilities([result]) - theirs).max())
        cut += result.truncated
    print(f"{name}: worst {max(changes):.1e} over {len(changes)} requests, {cut} of them cut")
    assert max(changes) < 1e-4 and cut
