"""What the gate takes, what it counts, and what it refuses to judge."""

import dataclasses
import json
import subprocess
import sys
import unicodedata
from collections import Counter

import numpy as np
import pytest

import jevref
import jevref_verify
import plant
import tiny
from jevref_verify import judge, reference
from jevref_verify.compare import Case, Comparison
from jevref_verify.fixtures import load_fixtures
from jevref_verify.limits import DEFAULT_LIMITS, Drift
from jevref_verify.outcomes import Answered, Flag, Outcome
from jevref_verify.probes import build_probes

QUICK = ["--fixtures", "quick"]


@pytest.fixture
def folder(exported, tmp_path):
    return tiny.copy_folder(exported("laya"), tmp_path)


@pytest.fixture
def verify(run, checkpoint, folder):
    flags = ["--precision", "fp32", *QUICK]
    return lambda *more: run("verify", checkpoint("laya"), folder, *flags, *more)


def test_the_bundled_fixtures_are_many_varied_and_short():
    fixtures = load_fixtures("standard")
    kinds = Counter(one["type"] for request in fixtures for one in request["questions"].values())
    assert kinds.total() >= 300 and min(kinds.values()) >= 30 and len(kinds) == 3
    assert len({request["id"] for request in fixtures}) == len(fixtures)
    assert {type(request["state"]) for request in fixtures} == {str, dict, list}
    states = [json.dumps(request["state"], ensure_ascii=False) for request in fixtures]
    scripts = {unicodedata.name(c).split()[0] for c in "".join(states) if c.isalpha()}
    assert len(scripts) >= 10 and np.median([len(state) for state in states]) < 200


@pytest.mark.parametrize("name", ["kev", "laya", "strands-gemma4", "julia"])
def test_probes_straddle_the_models_own_limits(decider, name):
    model = decider(name)
    probes, _ = build_probes(model)
    plans = [model.plan(probe) for probe in probes if probe["id"] != "probe: too long"]
    lengths = {max(map(len, plan.rows)) for _, plan in plans}
    assert any({end - 1, end, end + 1} <= lengths for end in (64, 128, 192))
    assert max(lengths) >= min(1100, model.info.settings.max_length)
    counts = {
        len(q.options) for request, _ in plans for q in request.questions if q.type == "choice"
    }
    assert min(counts) == model.family.rules.choices[0]
    assert max(counts) == {"kev": 255, "julia": 20}.get(name, max(counts)) >= 20


def test_probes_straddle_a_window(tmp_path):
    window = {"use_sliding_window": True, "sliding_window": 700, "max_window_layers": 0}
    model = jevref.load(tiny.save_chat_model(tmp_path, "qwen3", **window))
    lengths = {len(model.plan(probe)[1].rows[0]) for probe in build_probes(model)[0]}
    assert {699, 700, 701, 1401, 1800} <= lengths


def test_the_reference_runs_once_for_all_graphs(checkpoint, exported, monkeypatch):
    runs, run = [], reference.run

    def counted(decider, requests, what=None):
        runs.append((what, decider.info.backend, decider.info.plain))
        return run(decider, requests, what)

    monkeypatch.setattr(reference, "run", counted)
    monkeypatch.setattr(judge, "run", counted)
    report = jevref_verify.verify(checkpoint("kev"), exported("kev"), fixtures="quick")
    assert len(report.graphs) == 6
    in_torch = [(what, plain) for what, backend, plain in runs if backend == "torch"]
    assert in_torch == [("fixtures", False), ("probes", True), (None, True)]


def test_a_limit_can_be_tightened(verify):
    [record] = verify().records
    assert (record["passed"], record["questions"], record["changed_answers"]) == (True, 15, 0)
    assert record["mean"] <= record["p95"] <= record["worst"] < 1e-4
    assert verify("--max-worst", "1e-12").status == 1


def test_the_worst_requests_are_shown_and_saved_as_fixtures(verify, folder, tmp_path):
    plant.scale_weight(folder, "scorer.1.weight", 1.01)
    done = verify("--save-worst", tmp_path / "worst.jsonl")
    [record] = done.records
    worst = record["worst_questions"][0]
    assert worst["change"] == record["worst"]
    for side in ("reference", "export"):
        assert f"{max(worst[side].values()):.5f}" in done.stderr
    [again] = verify("--fixtures", tmp_path / "worst.jsonl", "--no-probes").records
    assert again["worst"] == pytest.approx(record["worst"], abs=1e-5)


@pytest.mark.parametrize(
    ("requests", "words"),
    [
        ([], "is empty"),
        ([{"state": None, "questions": tiny.NOUL}], "answers none"),
        ([{"state": "s", "questions": {}}], "answers none"),
        ([{"state": "s", "questions": tiny.NOUL}, {"state": "s"}], "request 2: questions is"),
    ],
)
def test_comparing_nothing_exits_2(verify, tmp_path, requests, words):
    fixtures = tiny.write_lines(tmp_path / "f.jsonl", requests)
    verify("--fixtures", fixtures).assert_could_not_run(words)


def test_a_missing_graph_or_a_useless_limit_exits_2(verify, run, checkpoint, folder):
    verify("--max-worst", "nan").assert_could_not_run("Give a number above 0")
    run("verify", checkpoint("laya")).assert_could_not_run("nothing to compare")
    early = verify("--provider", "abacus")
    early.assert_could_not_run("is not in this build")
    assert "Running" not in early.stderr
    (folder / "onnx" / "model.onnx").unlink()
    verify().assert_could_not_run("has no onnx/model.onnx")
    plant.edit_manifest(folder, lambda manifest: manifest.update(graphs={}, sha256={}))
    run("verify", checkpoint("laya"), folder).assert_could_not_run("no usable graph")
    (folder / "jevref.json").unlink()
    verify().assert_could_not_run("is not an export")
    run("verify", checkpoint("laya"), folder).assert_could_not_run("not a checkpoint")


@pytest.mark.parametrize("other", ["bart", "julia"])  # Julia's folder has the same name as Laya's
def test_another_source_is_pointed_out_and_still_compared(run, checkpoint, folder, other):
    done = run("verify", checkpoint(other), folder, "--precision", "fp32", *QUICK)
    assert done.status == 1 and "was made from" in done.stderr


def test_a_renamed_source_is_still_the_source(run, copy_of, exported):
    done = run("verify", copy_of("laya"), exported("laya"), "--precision", "fp32", *QUICK)
    assert done.status == 0 and "was made from" not in done.stderr


def test_any_two_deciders_are_compared_at_the_coarser_ones_limits(run, checkpoint, exported):
    source, folder = checkpoint("open-jev"), exported("open-jev")
    [half] = run("verify", source, source, "--dtype", "bf16", *QUICK).records
    assert (half["precision"], half["limits"]["worst"]) == ("bf16", 0.05) and half["worst"] > 1e-4
    flags = ["--reference-precision", "q8", "--precision", "fp32", *QUICK]
    [graphs] = run("verify", folder, folder, *flags).records
    assert graphs["limits"]["worst"] == 0.05 and 1e-4 < graphs["worst"] < 0.05
    assert "Both sides are named" in run("verify", source, source, *QUICK).stderr


def test_a_callers_deciders_are_compared_and_left_open(decider, exported):
    ours, theirs = decider("kev"), jevref.load(exported("kev"), temperature=3)
    fixtures = [{"state": "s", "questions": [jevref.Choice("?", ["a", "b"])]}]
    report = jevref_verify.verify(ours, theirs, fixtures=fixtures)
    assert not report and report.notes == ["The two sides have different settings: temperature."]
    assert ours.decide("s", tiny.NOUL).answers and theirs.decide("s", tiny.NOUL).answers


@pytest.fixture
def baseline(run, checkpoint, tmp_path):
    path = tmp_path / "baseline.json"
    assert run("verify", checkpoint("laya"), "--save-baseline", path, *QUICK).status == 0
    return path


def test_a_baseline_gates_as_its_source_does(run, verify, baseline, folder):
    for status in (0, 1):
        stored = run("verify", "--baseline", baseline, folder, "--precision", "fp32")
        assert (stored.status, stored.records) == (status, verify().records)
        plant.scale_weight(folder, "scorer.1.weight", 1.01)


def test_a_baseline_needs_no_torch(baseline, folder, tmp_path):
    program = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
    program += "from jevref.cli import main; main()"
    flags = ["--precision", "fp32,fp16", "--html", tmp_path / "report.html"]
    arguments = ["verify", "--baseline", baseline, folder, *flags]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_baseline_of_version_1_still_gates(run):
    stored = tiny.CONFORMANCE.with_name("stored")
    flags = ["--baseline", stored / "baseline-1" / "open-jev.json"]
    done = run("verify", *flags, stored / "format-1" / "open-jev", "--precision", "fp32")
    assert (done.status, done.records[0]["questions"]) == (0, 15)


def test_a_missing_or_unusable_baseline_exits_2(run, baseline, folder, tmp_path):
    def gate(path, *flags):
        return run("verify", "--baseline", path, folder, *flags)

    gate(tmp_path / "absent.json").assert_could_not_run("There is no baseline")
    gate(folder / "jevref.json").assert_could_not_run("is not a baseline")
    gate(baseline, *QUICK).assert_could_not_run("holds its own requests")
    gate(baseline, "--json", baseline).assert_could_not_run("would be lost")
    tiny.edit_json(baseline, fixtures=[])
    gate(baseline).assert_could_not_run("holds no answers")
    tiny.edit_json(baseline, jevref_baseline=2)
    gate(baseline).assert_could_not_run("version 2")
    baseline.write_text(baseline.read_text()[:300])
    gate(baseline).assert_could_not_run("Invalid JSON")


def test_a_broken_model_does_not_replace_a_baseline(run, baseline, folder):
    before = baseline.read_bytes()
    plant.scale_weight(folder, "scorer.1.weight", np.nan)
    run("verify", folder, "--save-baseline", baseline, *QUICK).assert_could_not_run("NaN")
    assert baseline.read_bytes() == before


def test_an_export_made_of_links_is_measured_too(checkpoint, exported, tmp_path):
    for number, file in enumerate(path for path in exported("kev").rglob("*") if path.is_file()):
        blob, link = tmp_path / str(number), tmp_path / "links" / file.relative_to(exported("kev"))
        blob.write_bytes(file.read_bytes())
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(blob)
    options = {"fixtures": "quick", "precisions": ["fp32", "fp16"]}
    assert jevref_verify.verify(checkpoint("kev"), tmp_path / "links", **options)


def outcome(*values, **fields):
    answer = Answered("choice", dict(zip("abc", values, strict=True)), **fields)
    return Outcome("answered", answers={"q": answer})


def test_the_figures_are_those_of_each_questions_largest_change():
    cases = [Case({"id": i}, outcome(0.5, 0.4, 0.1)) for i in range(21)]
    moved = [outcome(0.5 - i / 100, 0.4 + i / 200, 0.1 + i / 200) for i in range(21)]
    comparison = Comparison(Drift(mean=0.11, p95=0.18, worst=0.21)).add(cases, moved)
    assert dataclasses.astuple(comparison.drift) == pytest.approx((0.1, 0.19, 0.2))
    assert list(comparison.exceeded) == ["p95"]
    exact = [Case({"id": i}, outcome(1, 0, 0), probe=True) for i in range(50)]
    comparison.add(exact, [case.outcome for case in exact])
    assert dataclasses.astuple(comparison.drift) == pytest.approx((0.1, 0.19, 0.2))
    tie = Case({"id": "tie"}, outcome(0.46, 0.44, 0.1))
    counts = comparison.add([tie], [outcome(0.44, 0.46, 0.1)]).counts
    assert (counts["clear_flips"], counts["near_ties"], counts["changed_answers"]) == (14, 1, 15)
    assert not Comparison(DEFAULT_LIMITS["q4"]).add(cases[:2], [moved[0], outcome(0.5, np.nan, 0)])
    assert not Comparison(DEFAULT_LIMITS["q4"])


@pytest.mark.parametrize(("margin", "passes"), [(0.04, True), (0.06, False)])
def test_a_flag_may_change_only_at_its_threshold(margin, passes):
    wanted, got = (outcome(1, 0, 0, flags={"abstain": Flag(on, margin)}) for on in (True, False))
    comparison = Comparison(DEFAULT_LIMITS["int8"]).add([Case({"id": 1}, wanted)], [got])
    assert (comparison.passed, comparison.flags_at_thresholds) == (passes, passes)
