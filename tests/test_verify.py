"""The gate passes a sound export, and fails each fault that is planted in one."""

import dataclasses
import json

import numpy as np
import onnx_ir
import pytest

import jevref
import tiny
from jevref.manifest import sha256_of
from jevref_verify.compare import Reference
from jevref_verify.limits import DEFAULT_LIMITS, Drift


@pytest.fixture
def folder(exported, tmp_path):
    return tiny.copy_folder(exported("laya"), tmp_path)


@pytest.fixture
def verify(run, checkpoint, folder):
    flags = ["--precision", "fp32", "--fixtures", "quick"]
    return lambda *more: run("verify", checkpoint("laya"), folder, *flags, *more)


def edit_manifest(folder, edit=lambda manifest: None):
    """Also renews the hashes, so that a planted fault must be found by its effects."""
    manifest = json.loads((folder / "jevref.json").read_text())
    edit(manifest)
    manifest["sha256"] = {file: sha256_of(folder / file) for file in manifest["sha256"]}
    (folder / "jevref.json").write_text(json.dumps(manifest))


def scale_weight(folder, name, factor):
    model = onnx_ir.load(folder / "onnx" / "model.onnx")
    onnx_ir.external_data.load_to_model(model)
    [value] = [value for key, value in model.graph.initializers.items() if name in key]
    value.const_value = onnx_ir.tensor(
        value.const_value.numpy() * np.float32(factor), name=value.name
    )
    onnx_ir.save(model, folder / "onnx" / "model.onnx", external_data="model.onnx_data")
    edit_manifest(folder)


def drop_merges(folder):
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    tiny.edit_json(folder / "tokenizer.json", model={**model, "merges": model["merges"][:-200]})
    edit_manifest(folder)


def test_a_sound_export_passes(verify, tmp_path):
    done = verify("--json", tmp_path / "report.json")
    [record] = done.records
    assert (done.status, record["questions"], record["changed_answers"]) == (0, 15, 0)
    assert record["mean"] <= record["p95"] <= record["worst"] < 1e-4
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["passed"] and report["graphs"]["fp32"]["worst"] == record["worst"]
    assert verify("--max-worst", "1e-12").status == 1


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda f: scale_weight(f, "model.layers.1.mlp.Wo", 1.01), "worst is"),
        (lambda f: scale_weight(f, "scorer.1.weight", 1.01), "worst is"),
        (lambda f: scale_weight(f, "scorer.1.weight", np.nan), "NaN"),
        (
            lambda f: edit_manifest(f, lambda m: m["settings"].update(temperature_by_options={})),
            "worst is",
        ),
        (
            lambda f: edit_manifest(f, lambda m: m["settings"].update(max_length=20)),
            "only the export refused",
        ),
        (drop_merges, "token ids differ"),
        (lambda f: tiny.edit_json(f / "tokenizer.json"), "not the file that jevref.json records"),
    ],
)
def test_a_planted_fault_exits_1(verify, folder, plant, words):
    plant(folder)
    done = verify()
    assert done.status == 1 and words in " ".join(done.records[0]["failures"])


@pytest.mark.parametrize(
    ("requests", "words"),
    [
        ([], "is empty"),
        ([{"state": None, "questions": tiny.NOUL}], "answers none"),
        ([{"state": "s", "questions": {}}], "answers none"),
        (
            [{"state": "s", "questions": tiny.NOUL}, {"state": "s"}],
            "request 2: questions is missing",
        ),
    ],
)
def test_comparing_nothing_exits_2(verify, tmp_path, requests, words):
    verify("--fixtures", tiny.write_lines(tmp_path / "f.jsonl", requests)).assert_could_not_run(
        words
    )


def test_a_missing_graph_or_a_useless_limit_exits_2(verify, run, checkpoint, folder):
    verify("--max-worst", "nan").assert_could_not_run("Give a number above 0")
    run("verify", folder, checkpoint("laya")).assert_could_not_run("is not an export")
    (folder / "onnx" / "model.onnx").unlink()
    verify().assert_could_not_run("has no onnx/model.onnx")
    edit_manifest(folder, lambda manifest: manifest.update(graphs={}, sha256={}))
    run("verify", checkpoint("laya"), folder).assert_could_not_run("no usable graph")


def test_another_source_is_pointed_out_and_still_compared(run, checkpoint, folder):
    done = run("verify", checkpoint("bart"), folder, "--fixtures", "quick")
    assert done.status == 1 and "was made from" in done.stderr


def test_the_figures_are_those_of_each_questions_largest_change(decider):
    template = decider("kev").decide("s", tiny.NOUL)

    def result(*values):
        answer = jevref.Answer("choice", dict(zip("abc", values, strict=True)), confidence=0)
        return dataclasses.replace(template, answers={"q": answer})

    reference = Reference([{"id": i} for i in range(21)], [result(0.5, 0.4, 0.1)] * 21)
    moved = [result(0.5 - i / 100, 0.4 + i / 200, 0.1 + i / 200) for i in range(21)]
    comparison = reference.judge(moved, Drift(mean=0.11, p95=0.18, worst=0.21))
    assert dataclasses.astuple(comparison.drift) == pytest.approx((0.1, 0.19, 0.2))
    assert comparison.changed_answers == 14
    assert [failure.split()[0] for failure in comparison.failures] == ["p95"]
    assert not reference.judge(
        [*reference.outcomes[1:], result(0.5, np.nan, 0.1)], DEFAULT_LIMITS["int8"]
    )
    assert not Reference([], []).judge([], DEFAULT_LIMITS["int8"])
