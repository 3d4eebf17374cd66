"""Metrics against sums worked by hand, and `evaluate` and `calibrate` end to end."""

import json
import math
import random

import numpy as np
import pytest

import jevref
import jevref_export
import tiny
from jevref.data.labels import Labelled, read_labelled, split
from jevref.data.rows import DataSet
from jevref.research.metrics import Prediction, Predictions

QUESTIONS = {
    "late": {"type": "noul", "instructions": "Late?"},
    "team": {"type": "choice", "instructions": "Whose?", "options": ["Post", "Sales"]},
    "mood": {"type": "score", "instructions": "How?", "options": ["calm", "cross"]},
}


def labelled_by(model, count, temperature=1.0):
    """Requests whose labels are drawn from the model's own answers at a temperature."""
    rng, requests = random.Random(1), tiny.random_requests(count, seed=1, words=6)
    for request, result in zip(requests, model.decide_many(requests), strict=True):
        request["labels"] = {}
        for name, answer in result.answers.items():
            weights = [p ** (1 / temperature) for p in answer.probabilities.values()]
            [request["labels"][name]] = rng.choices(list(answer.probabilities), weights)
    return requests


def test_the_metrics_of_four_questions():
    answers = [([0.05, 0.95], 1), ([0.95, 0.05], 1), ([0.65, 0.25, 0.1], 0), ([0.3, 0.45, 0.25], 2)]
    found = Predictions([Prediction(row, "choice", *one) for row, one in enumerate(answers)])
    assert found.values() == pytest.approx(
        {
            "accuracy": 0.5,
            "log_loss": -math.log(0.95 * 0.05 * 0.65 * 0.25) / 4,
            "brier": (0.005 + 1.805 + 0.195 + 0.855) / 4,
            "calibration_error": (2 * 0.45 + 0.35 + 0.45) / 4,
        }
    )
    assert found.accuracy_at([0.25, 0.75, 1]) == pytest.approx({0.25: 0.5, 0.75: 2 / 3, 1: 0.5})
    np.testing.assert_allclose(found.reliability(), [(0.45, 0), (0.65, 1), (0.95, 0.5)])


@pytest.mark.parametrize("copies", [1, 4])
def test_an_interval_is_as_wide_as_the_rows_say_however_many_questions_each_has(copies):
    listed = [Prediction(row, "noul", [0.3, 0.7], row % 2) for row in range(400)] * copies
    figure = Predictions(listed).figures(seed=0)["accuracy"]
    assert figure.high - figure.low == pytest.approx(2 * 1.96 * math.sqrt(0.25 / 400), rel=0.15)


def test_labels_as_people_write_them(tmp_path):
    (tmp_path / "a.csv").write_text("state,Late,team,mood\na,YES,post,cross\nb,0,,1\nc,,,\n")
    assert [row.labels for row in read_labelled(DataSet(tmp_path / "a.csv", QUESTIONS))] == [
        {"late": "true", "team": "Post", "mood": "1"},
        {"late": "false", "mood": "1"},
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("state,team\na,Post\nb,Legal\n", "row 2: The label 'Legal' is not an option"),
        ("state,label\na,Post\n", "one label for 3 questions"),
        ("state,gold\na,Post\n", "--label-column"),
    ],
)
def test_bad_labels_are_refused(tmp_path, content, words):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(jevref.JevrefError, match=words):
        read_labelled(DataSet(tmp_path / "a.csv", QUESTIONS))


def test_a_state_is_never_on_both_sides_of_a_split():
    rows = [Labelled(number, {"state": number % 50}, {}) for number in range(200)]
    rest, apart = ({row.request["state"] for row in side} for side in split(rows, 0.2, seed=3))
    assert (len(rest), len(apart), rest & apart) == (40, 10, set())


def test_evaluate_sets_models_side_by_side(run, checkpoint, decider, exported, tmp_path):
    rows = labelled_by(decider("kev"), 12)
    hits = [
        max(answer.probabilities, key=answer.probabilities.get) == row["labels"][name]
        for row, result in zip(rows, decider("kev").decide_many(rows), strict=True)
        for name, answer in result.answers.items()
    ]
    data = tiny.write_lines(tmp_path / "rows.jsonl", rows)
    done = run(
        "evaluate",
        checkpoint("kev"),
        exported("kev"),
        "--precision",
        "fp32",
        "--input",
        data,
        "--plot",
        tmp_path / "a.svg",
    )
    assert [one["type"] for one in done.records] == ["choice", "score", "noul", "all"] * 2
    for summary in done.records[3::4]:
        figure = summary["metrics"]["accuracy"]
        assert figure["low"] < figure["value"] == pytest.approx(np.mean(hits))
    assert "Reliability: all" in (tmp_path / "a.svg").read_text()


def test_calibrate_finds_the_temperature_and_load_and_export_apply_it(
    run, checkpoint, decider, tmp_path
):
    rows = labelled_by(decider("kev", temperature=1.0), 500, temperature=4)
    for row in rows:
        row["labels"] = {
            n: one for n, one in row["labels"].items() if row["questions"][n]["type"] == "choice"
        }
    data, file = tiny.write_lines(tmp_path / "rows.jsonl", rows), tmp_path / "t.json"
    [fit] = run("calibrate", checkpoint("kev"), "--input", data, "--output", file).records
    assert fit["temperature"] == pytest.approx(4, rel=0.35)
    assert fit["after"]["log_loss"]["value"] < fit["before"]["log_loss"]["value"]
    assert fit["fitted"] + fit["held_out"] == sum(len(row["labels"]) for row in rows)

    wanted = decider("kev").info.settings.temperature | {"choice": fit["temperature"]}
    assert jevref.load(checkpoint("kev"), calibration=file).info.settings.temperature == wanted
    assert jevref_export.export(
        checkpoint("kev"), tmp_path / "out", temperatures=file, fixtures=rows[:3], probes=False
    )
    assert jevref.load(tmp_path / "out").info.settings.temperature == wanted
    assert (
        run(
            "verify", checkpoint("kev"), tmp_path / "out", "--fixtures", "quick", "--no-probes"
        ).status
        == 0
    )


def test_too_few_rows_leave_an_earlier_file_alone(run, checkpoint, decider, tmp_path):
    data, file = tiny.write_lines(tmp_path / "a", labelled_by(decider("kev"), 4)), tmp_path / "t"
    file.write_text("{}")
    run("calibrate", checkpoint("kev"), "--input", data, "--output", file).assert_could_not_run(
        "Give more rows"
    )
    assert json.loads(file.read_text()) == {}
