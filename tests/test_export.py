import errno
import json
import shutil
from collections import Counter, namedtuple
from pathlib import Path

import onnx
import onnx_ir
import onnxruntime
import pytest

import jevref
import jevref_export
import tiny
from jevref.packing import network_inputs

MODELS = ["llama", "qwen3", "qwen3.5", "gemma4", "bekko", "granite", "kev", "laya", "bart", "bert"]
MODELS += ["open-jev", "clef", "vega"]


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def manifest_of(folder):
    return json.loads((folder / "jevref.json").read_text())


@pytest.fixture
def export(run, checkpoint, tmp_path):
    """`jevref export` of the tiny Kev, on few requests."""
    calibration = tiny.write_lines(tmp_path / "calibration.jsonl", tiny.random_requests(6, seed=12))

    def export_kev(output, *flags):
        if any("int8" in flag for flag in flags):
            flags += ("--calibration", calibration, "--max-raised", 0)
        return run("export", checkpoint("kev"), "--output", output, "--fixtures", "quick", *flags)

    return export_kev


@pytest.mark.parametrize("name", MODELS)
def test_no_length_or_count_is_frozen(decider, exported, name):
    requests = tiny.random_requests(10, seed=13, words=150)
    requests += [
        {"state": "x" * n, "questions": tiny.NOUL} for n in (0, 1, 110, 111, 112, 113, 700)
    ]
    requests += [
        {"state": "s", "questions": [jevref.Choice("?", list(map(str, range(40))))]},
        {"state": "s", "questions": [jevref.Noul(f"{index}?") for index in range(30)]},
    ]
    model = jevref.load(exported(name))
    assert (model.info.backend, model.info.precision) == ("onnxruntime", "fp32")
    wanted = list(decider(name).decide_many(requests))
    tiny.assert_same_answers(model.decide_many(requests), wanted)
    tiny.assert_same_answers([model.decide(**request) for request in requests], wanted)


def test_the_graph_is_valid_and_fused_and_reads_the_state_once(exported):
    # int8 folds gains into the norms. The last layer's queries are picked from one without.
    for file, norms in [("model.onnx", 13), ("model_int8.onnx", 14)]:
        onnx.checker.check_model(exported("kev") / "onnx" / file, full_check=True)
        graph = onnx_ir.load(exported("kev") / "onnx" / file).graph
        operators = Counter(node.op_type for node in graph.all_nodes())
        fused = [operators[name] for name in ("Attention", "RotaryEmbedding", "RMSNormalization")]
        assert fused == [3, 6, norms] and not operators["Softmax"]
    model = jevref.load(exported("kev"))
    _, plan = model.plan(
        {"state": "x y " * 200, "questions": [jevref.Noul(str(i)) for i in range(8)]}
    )
    assert network_inputs(plan.rows, model.backend.layout)["input_ids"].size < plan.tokens / 6


@pytest.mark.parametrize("name", ["kev", "bart"])
def test_an_export_gives_no_path_away(exported, checkpoint, name):
    places = [
        str(Path(p).parent).encode() for p in (checkpoint(name), jevref.__file__, onnx.__file__)
    ]
    for file, content in files_in(exported(name)).items():
        assert not any(place in content for place in places), file


def test_the_manifest_records_the_gates_verdict(export, exported, tmp_path):
    done = export(tmp_path / "out")
    graph = manifest_of(tmp_path / "out")["graphs"]["fp32"]
    assert (done.status, graph["status"], graph["gate"]["questions"]) == (0, "passed", 15)
    assert done.records == [{"precision": "fp32", **graph["gate"]}]
    assert manifest_of(exported("kev"))["graphs"]["fp32"]["status"] == "unverified"


def test_a_graph_that_fails_is_withheld(export, tmp_path):
    done = export(tmp_path / "out", "--precision", "fp32,int8", "--max-worst", "1e-4")
    assert (done.status, [record["passed"] for record in done.records]) == (1, [True, False])
    assert list(manifest_of(tmp_path / "out")["graphs"]) == ["fp32"]
    assert not [file for file in files_in(tmp_path / "out") if "int8" in file]
    assert "times what its limits allow, with 0.0% of the weights raised" in done.stderr
    with pytest.raises(jevref.CheckpointError, match="no int8 graph"):
        jevref.load(tmp_path / "out", precision="int8")


def test_a_second_export_gives_the_same_files_and_keeps_the_users(export, exported, tmp_path):
    folder = tiny.copy_folder(exported("kev"), tmp_path)
    (folder / "onnx" / "notes.txt").write_text("mine")
    before = files_in(folder)
    assert export(folder).status == 0
    after = files_in(folder)
    assert before.keys() - after.keys() == {file for file in before if "onnx/model_" in file}
    assert {file for file in after if after[file] != before[file]} == {"jevref.json", "README.md"}
    assert export(folder, "--precision", "int8,q4", "--no-verify").status == 0
    first = files_in(folder)
    assert export(folder, "--precision", "int8,q4", "--no-verify").status == 0
    assert files_in(folder) == first


@pytest.mark.parametrize("failure", ["gate", "disk", "interrupt"])
def test_a_failed_run_leaves_the_previous_export_whole(
    export, exported, tmp_path, monkeypatch, failure
):
    folder = tiny.copy_folder(exported("kev"), tmp_path / "exports")
    before = files_in(folder.parent)

    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space") if failure == "disk" else KeyboardInterrupt

    if failure != "gate":
        monkeypatch.setattr(onnx_ir, "save", fail)
    done = export(folder, "--precision", "fp32,int8", "--max-worst", "1e-4")
    assert done.status == {"gate": 1, "disk": 2, "interrupt": 130}[failure]
    assert ("disk is full" in done.stderr) == (failure == "disk")
    assert files_in(folder.parent) == before and list(folder.parent.iterdir()) == [folder]


def test_too_little_space_is_found_before_tracing(export, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    done = export(tmp_path / "out")
    done.assert_could_not_run("disk is too full")
    assert "Tracing" not in done.stderr


def test_nothing_but_an_export_is_overwritten(export, checkpoint, tmp_path):
    export(tmp_path).assert_could_not_run("is not an export")
    export(tmp_path / "calibration.jsonl").assert_could_not_run("is not an export")
    export(checkpoint("kev") / "onnx").assert_could_not_run("inside the checkpoint")
    export(tmp_path / "out", "--precision", "int3").assert_could_not_run("List any of")


def test_an_export_is_not_exported_again(exported, tmp_path):
    with pytest.raises(jevref.CheckpointError, match="an export already"):
        jevref_export.export(exported("kev"), tmp_path / "out")


def test_a_later_format_is_refused_by_name(exported, tmp_path):
    folder = tiny.copy_folder(exported("kev"), tmp_path)
    tiny.edit_json(folder / "jevref.json", format_version=99)
    with pytest.raises(jevref.CheckpointError, match="format_version 99"):
        jevref.load(folder)


@pytest.mark.parametrize("file", ["onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"])
def test_a_half_copied_export_gets_one_message(run, exported, tmp_path, file):
    path = tiny.copy_folder(exported("kev"), tmp_path) / file
    path.write_bytes(path.read_bytes()[:5000])
    run("decide", tmp_path / "copy", "-s", "s", "-q", "?").assert_could_not_run("incomplete")


def test_an_export_runs_on_the_provider_that_is_named_or_says_why_not(run, exported, monkeypatch):
    def decide(*flags):
        return run("decide", exported("kev"), "-s", "s", "-q", "?", *flags)

    assert jevref.load(exported("kev"), provider="CPUExecutionProvider").info.device == "cpu"
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    decide("--provider", "qnn").assert_could_not_run("'qnn' is not in this build")
    decide("--device", "cuda:1").assert_could_not_run("'cuda:1' is not in this build")

    # When a provider's libraries are missing, ONNX Runtime moves to the CPU and carries on.
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda graph, *_, **__: session(graph))
    decide("--provider", "cuda").assert_could_not_run("did not start")
