import json
import random

import numpy as np
import pytest

import jevref
import tiny
from jevref.data.labels import Labelled, split
from jevref.research import training
from jevref.research.finetune import finetune
from jevref.research.training import Schedule
from makers import MAKERS

QUESTIONS = {
    "q": {"type": "choice", "instructions": "Which?", "criteria": {"card": None, "late": None}},
    "n": {"type": "noul", "instructions": "Late?"},
}
SCHEDULE = {"epochs": 2, "learning_rate": 2e-3, "validation": 0.25}


def examples(count=32):
    rng = random.Random(0)
    words = ["card", "late"] * (count // 2)
    return [
        Labelled(
            number,
            {"state": f"{tiny.random_text(rng, 2)} {number} {word}", "questions": QUESTIONS},
            {"q": word, "n": str(word == "late").lower()},
        )
        for number, word in enumerate(words)
    ]


def loss_of(model, rows):
    results = zip(rows, model.decide_many(row.request for row in rows), strict=True)
    chances = [
        result.answers[n].probabilities[key]
        for row, result in results
        for n, key in row.labels.items()
    ]
    return -np.log(chances).mean()


def bare_torso(family, folder):
    if family == "laya":
        return tiny.save_encoder(folder)
    return tiny.CONFORMANCE / family / "checkpoint/base"


@pytest.mark.parametrize(("bare", "rank"), [(False, 0), (False, 4), (True, 0), (True, 4)])
@pytest.mark.parametrize("family", ["laya", "kev", "strands"])
def test_what_is_saved_answers_as_the_trained_network_did(checkpoint, tmp_path, family, bare, rank):
    source = bare_torso(family, tmp_path / "torso") if bare else checkpoint(family)
    schedule, rows = Schedule(**SCHEDULE, lora_rank=rank), examples()
    epochs = finetune(source, rows, tmp_path / "out", schedule, family=family)
    model = jevref.load(tmp_path / "out")
    assert model.info.family == family and not (tmp_path / "out.partial").exists()
    best = min(epoch.validation_loss for epoch in epochs)
    assert loss_of(model, split(rows, 0.25, seed=0)[1]) == pytest.approx(best, abs=1e-4)
    assert epochs[1].training_loss < epochs[0].training_loss


@pytest.mark.makers
@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("family", ["laya", "strands"])
def test_the_makers_package_loads_it_and_agrees(checkpoint, tmp_path, monkeypatch, family, bare):
    source = bare_torso(family, tmp_path / "torso") if bare else checkpoint(family)
    finetune(source, examples(), tmp_path / "out", Schedule(**SCHEDULE, lora_rank=4), family=family)
    monkeypatch.chdir(tmp_path / "out")
    model, maker = jevref.load(tmp_path / "out"), MAKERS[family](tmp_path / "out")
    for request in tiny.random_requests(10, seed=2):
        theirs = np.concatenate(list(maker(**request).values()))
        np.testing.assert_allclose(tiny.probabilities([model.decide(**request)]), theirs, atol=1e-4)


def test_an_interrupted_run_resumes_to_the_same_weights(checkpoint, tmp_path, monkeypatch):
    schedule, step, steps = Schedule(**SCHEDULE, lora_rank=2), training.Trainer._step, []
    whole = finetune(checkpoint("laya"), examples(), tmp_path / "whole", schedule)

    def interrupted(self, batch, number, total):
        steps.append(number)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return step(self, batch, number, total)

    monkeypatch.setattr(training, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(training.Trainer, "_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        finetune(checkpoint("laya"), examples(), tmp_path / "out", schedule)
    with pytest.raises(jevref.JevrefError, match="unfinished run"):
        finetune(checkpoint("laya"), examples(30), tmp_path / "out", schedule)
    assert finetune(checkpoint("laya"), examples(), tmp_path / "out", schedule) == whole
    assert steps == [0, 1, 2, 3, 4, 4, 5]
    weights = [(tmp_path / one / "model.safetensors").read_bytes() for one in ("out", "whole")]
    assert weights[0] == weights[1]


@pytest.fixture
def command(run, checkpoint, tmp_path):
    data = tiny.write_lines(
        tmp_path / "a.jsonl", [{**row.request, "labels": row.labels} for row in examples(8)]
    )
    return lambda name, *flags: run(
        "finetune", checkpoint(name), "--input", data, "--output", tmp_path / "out", *flags
    )


def test_the_command_reports_each_epoch_and_overwrites_nothing(command, tmp_path):
    done = command("kev", "--epochs", "2")
    assert done.records == json.loads((tmp_path / "out/finetune.json").read_text())["epochs"]
    assert [epoch["number"] for epoch in done.records] == [1, 2]
    command("kev").assert_could_not_run("Give a new or empty folder")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["vega"], "cannot fine-tune vega. It can: kev, laya, strands"),
        (["llama"], "Name one with --family"),
        (["llama", "--family", "clef"], "cannot fine-tune clef"),
        (["llama", "--family", "laya"], "llama"),
        (["laya", "--family", "kev"], "is a checkpoint of laya"),
        (["laya", "--epochs", "0"], "epochs is 0"),
    ],
)
def test_what_cannot_be_trained_is_refused_by_name(command, tmp_path, arguments, words):
    command(*arguments).assert_could_not_run(words)
    assert not list(tmp_path.glob("out*"))
