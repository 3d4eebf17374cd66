"""The gate passes a sound export, and fails each fault that is planted in one."""

import json

import numpy as np
import pytest

import jevref_export
import plant
import tiny
from jevref import packing
from jevref.torsos import llama, ops, qwen3_5
from jevref.weights import lora

# Too short and too simple to show a fault of structure: the probes must do that.
SHORT = [{"id": "short", "state": "It is late.", "questions": tiny.NOUL}]
LOOSE = ["--max-mean", 1, "--max-p95", 1, "--max-worst", 1]


@pytest.fixture
def verify(run, tmp_path):
    fixtures = tiny.write_lines(tmp_path / "short.jsonl", SHORT)

    def verify_one_graph(source, folder, *flags, precision="fp32"):
        flags += ("--fixtures", fixtures, "--save-worst", tmp_path / "worst.jsonl")
        return run("verify", source, folder, "--precision", precision, *flags)

    return verify_one_graph


@pytest.fixture
def copy(exported, tmp_path):
    return lambda name: tiny.copy_folder(exported(name), tmp_path)


def assert_fails(done, words):
    assert done.status == 1, done.stderr
    assert words in " ".join(done.records[0]["failures"])


@pytest.mark.parametrize("name", [*tiny.CHECKPOINTS, "qwen3", "granite", "bart"])
def test_a_sound_export_passes(verify, checkpoint, exported, name):
    done = verify(checkpoint(name), exported(name))
    assert done.status == 0, done.stderr
    assert done.records[0]["probe_questions"] >= 15


def drop_merges(folder):
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    tiny.edit_json(folder / "tokenizer.json", model={**model, "merges": model["merges"][:-200]})
    plant.edit_manifest(folder)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda f: plant.scale_weight(f, "model.layers.1.mlp.Wo", 1.01), "worst is"),
        (lambda f: plant.scale_weight(f, "scorer.1.weight", 1.01), "worst is"),
        (lambda f: plant.scale_weight(f, "act_head.0.weight", 1.1), "act_probability of"),
        (lambda f: plant.scale_weight(f, "scorer.1.weight", np.nan), "NaN"),
        (lambda f: plant.edit_settings(f, temperature_by_options={}), "worst is"),
        (lambda f: plant.edit_settings(f, max_length=20), "only the export refused"),
        (lambda f: plant.edit_settings(f, max_length=511), "token ids differ"),
        (drop_merges, "token ids differ, first at token"),
        (lambda f: tiny.edit_json(f / "tokenizer.json"), "not the file that jevref.json records"),
    ],
)
def test_an_altered_export(verify, checkpoint, copy, fault, words):
    fault(folder := copy("laya"))
    assert_fails(verify(checkpoint("laya"), folder), words)


def test_a_lost_window_even_in_code_that_both_sides_share(verify, tmp_path, monkeypatch):
    window = {"use_sliding_window": True, "sliding_window": 1500, "max_window_layers": 0}
    source = tiny.save_chat_model(tmp_path / "model", "qwen3", **window)
    monkeypatch.setattr(llama.Reach, "causal", lambda _: ops.CAUSAL)
    jevref_export.export(source, tmp_path / "out", verify=False)
    assert verify(source, tmp_path / "out", "--no-probes").status == 0
    assert_fails(verify(source, tmp_path / "out"), "tokens'; the limit is")


def test_a_recurrence_that_leaks_between_questions(verify, checkpoint, exported, monkeypatch):
    folder = exported("kev-qwen35")
    monkeypatch.setattr(packing, "runs_of", lambda previous: np.array([[0, len(previous), 0]]))
    assert verify(checkpoint("kev-qwen35"), folder, "--no-probes").status == 0
    assert_fails(verify(checkpoint("kev-qwen35"), folder), "worst is")


@pytest.mark.parametrize(
    ("name", "module", "attribute", "replacement", "layer"),
    [
        ("decision3", qwen3_5, "Reach", lambda: ops.CAUSAL, "self_attn.o_proj"),
        ("kev", lora, "merge_lora", lambda *_: None, "layers.0.self_attn.q_proj"),
    ],
    ids=["a causal mask", "an unmerged LoRA"],
)
def test_a_fault_of_the_exporter(
    verify, checkpoint, tmp_path, monkeypatch, name, module, attribute, replacement, layer
):
    with monkeypatch.context() as patch:
        patch.setattr(module, attribute, replacement)
        jevref_export.export(checkpoint(name), tmp_path / "out", verify=False)
    done = verify(checkpoint(name), tmp_path / "out", "--layers")
    assert_fails(done, "worst is")
    assert f"{layer}: by" in done.records[0]["parting"]


@pytest.mark.parametrize(
    ("name", "freeze", "words"),
    [
        ("input_ids", lambda ops, ids: ops.Reshape(ids, ops.constant([1, 19])), "failed to run"),
        ("positions", lambda ops, at: ops.Min(at, ops.constant(1023)), "'probe: 1100 tokens'"),
    ],
    ids=["that crashes", "that is silent"],
)
def test_a_frozen_length(verify, checkpoint, copy, name, freeze, words):
    with plant.editing(folder := copy("kev")) as graph:
        plant.intercept(graph, plant.graph_input(graph, name), freeze)
    assert_fails(verify(checkpoint("kev"), folder), words)


def test_an_fp16_overflow_that_the_cpu_hides(verify, checkpoint, copy):
    def up_and_down(ops, value):
        large = ops.constant(60_000, np.float16)
        return ops.Div(ops.Mul(value, large), large)

    folder = copy("kev")
    sound = verify(checkpoint("kev"), folder, precision="fp16")
    assert sound.status == 0 and 1 < sound.records[0]["largest_fp16"] < 1000
    with plant.editing(folder, "fp16") as graph:
        product = next(n for n in graph if n.op_type == "MatMul" and "fp16" in n.inputs[1].name)
        plant.intercept(graph, product.outputs[0], up_and_down)
    assert_fails(verify(checkpoint("kev"), folder, precision="fp16"), "fp16 ends at 65,504")


def test_answers_that_depend_on_pack_mates_however_loose_the_limits(verify, checkpoint, copy):
    def one_scale_for_the_pack(ops, peaks):
        return ops.Expand(ops.ReduceMax(peaks, keepdims=0), ops.Shape(peaks))

    folder = copy("kev")
    assert verify(checkpoint("kev"), folder, *LOOSE, precision="int8").status == 0
    with plant.editing(folder, "int8") as graph:
        for node in [node for node in graph if node.op_type == "Max" and len(node.inputs) == 3]:
            plant.intercept(graph, node.outputs[0], one_scale_for_the_pack)
    assert_fails(verify(checkpoint("kev"), folder, *LOOSE, precision="int8"), "its pack mates")


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"abstain_threshold": {"0.1": 0}}, "abstain"),
        ({"unbound_threshold": 1e9}, "unbound"),
        ({"conformal": {"boolean": {"0.1": 1}, "choice": {"0.1": 1}}}, "prediction_set"),
    ],
)
def test_a_flag_that_changes_while_the_probabilities_stay(verify, checkpoint, copy, change, flag):
    def edit(manifest):
        calibration = manifest["settings"]["calibration"]
        for key, value in change.items():
            calibration[key] = calibration[key] | value if isinstance(value, dict) else value

    plant.edit_manifest(folder := copy("vega-u"), edit)
    done = verify(checkpoint("vega-u"), folder)
    assert_fails(done, f"{flag} of")
    assert done.records[0]["worst"] < 1e-4


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda f: plant.scale_weight(f, "model.layers.2.mlp.Wo", 1.01), "layers.2.mlp.Wo: by"),
        (lambda f: plant.scale_weight(f, "layers.1.mlp_norm", 1.02), "layers.1.mlp.Wi: by"),
        (lambda f: plant.scale_weight(f, "scorer.1.weight", 1.01), "head.scorer.1: by"),
        (lambda f: plant.edit_settings(f, temperature_by_options={}), "linear layers agree"),
    ],
)
def test_the_first_layer_that_parts_is_named(verify, checkpoint, copy, fault, words):
    fault(folder := copy("laya"))
    assert words in verify(checkpoint("laya"), folder, "--layers").records[0]["parting"]


def test_a_fault_stands_out_from_the_rounding_of_int8(verify, checkpoint, copy):
    with plant.editing(folder := copy("kev"), "int8") as graph:
        scales = graph.initializers["network.torso.model.layers.1.mlp.down_proj.weight.scales"]
        plant.intercept(graph, scales, lambda ops, x: ops.Mul(x, ops.constant(1.5, np.float32)))
    done = verify(checkpoint("kev"), folder, "--layers", precision="int8")
    assert "layers.1.mlp.down_proj: by" in done.records[0]["parting"]
