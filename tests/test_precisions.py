import json
from collections import Counter

import numpy as np
import onnx
import onnx_ir
import pytest
import torch

import compare_precisions
import jevref
import jevref_export
import tiny
from jevref.manifest import PRECISIONS
from jevref_export.calibration import load_calibration
from jevref_export.quantise import calibrate as calibration
from jevref_export.quantise.rounding import Blocks, round_group
from jevref_export.quantise.search import choose_to_raise, search
from jevref_export.quantise.transform import Moments
from jevref_export.recipe import Recipe
from jevref_export.trace import trace
from jevref_verify.fixtures import load_fixtures
from jevref_verify.limits import DEFAULT_LIMITS, Drift

MODELS = ["llama", "qwen3", "qwen3.5", "gemma4", "bekko", "granite", "kev", "laya", "bart", "bert"]


@pytest.fixture
def drift_of(decider):
    """The mean change in probability against a checkpoint in torch."""

    def against(name):
        requests = tiny.random_requests(20, seed=14, name=name)
        exact = tiny.probabilities(decider(name).decide_many(requests))
        return lambda model: abs(tiny.probabilities(model.decide_many(requests)) - exact).mean()

    return against


def graph_of(folder, precision):
    file = json.loads((folder / "jevref.json").read_text())["graphs"][precision]["file"]
    return onnx_ir.load(folder / file).graph


@pytest.mark.parametrize("name", [*tiny.CHECKPOINTS, "granite", "bart"])
def test_every_family_runs_in_every_precision(drift_of, exported, name):
    measure = drift_of(name)
    drift = {one: measure(jevref.load(exported(name), precision=one)) for one in PRECISIONS}
    assert drift["fp32"] < drift["fp16"] < min(drift["q8"], drift["int8"])
    assert max(drift["q8"], drift["int8"]) < drift["q4"] / 3
    assert drift["q4f16"] == pytest.approx(drift["q4"], rel=0.05)
    for precision in ("fp32", "fp16"):
        assert drift[precision] < DEFAULT_LIMITS[precision].mean
    for file in (exported(name) / "onnx").glob("*.onnx"):
        onnx.checker.check_model(file, full_check=True)


@pytest.mark.parametrize("name", MODELS)
def test_int8_drifts_far_less_than_stock_dynamic_quantisation(drift_of, exported, tmp_path, name):
    measure, fp32 = drift_of(name), jevref.load(exported(name))
    stock = compare_precisions.stock_decider("quantize_dynamic", fp32, tmp_path)
    assert 1e-5 < measure(jevref.load(exported(name), precision="int8")) < 0.7 * measure(stock)


@pytest.mark.parametrize("name", [*MODELS, "open-jev", "clef", "vega"])
def test_an_int8_answer_does_not_depend_on_what_it_is_packed_with(exported, name):
    model = jevref.load(exported(name), precision="int8")
    requests = tiny.random_requests(10, seed=15, words=60)
    singles = requests
    if name not in ("open-jev", "clef"):  # their questions share a row
        singles = [
            {**r, "questions": {"q": one}} for r in requests for one in r["questions"].values()
        ]
    alone = [model.decide(**request) for request in singles]
    tiny.assert_same_answers(model.decide_many(requests), alone, tolerance=1e-5)


@pytest.mark.parametrize("name", ["kev", "laya", "vega", "open-jev"])
def test_only_the_torsos_products_and_embeddings_are_fp16(exported, name):
    graph = graph_of(exported(name), "fp16")
    half = [key for key, one in graph.initializers.items() if one.dtype == onnx_ir.DataType.FLOAT16]
    assert len(half) > 12 and all(".torso." in key and "norm" not in key.lower() for key in half)
    users = {node.op_type for key in half for node in graph.initializers[key].consumers()}
    assert users == {"MatMul", "Gather"}


def test_a_product_that_would_overflow_fp16_stays_in_fp32(copy_of, tmp_path):
    def magnify(tensors):
        tensors["model.layers.1.mlp.up_proj.weight"] *= 1e5
        tensors["model.layers.1.mlp.down_proj.weight"] /= 1e5

    tiny.edit_tensors((source := copy_of("llama")) / "model.safetensors", magnify)
    assert jevref_export.export(source, tmp_path / "out", precisions=["fp16"], fixtures="quick")
    recipe = json.loads((tmp_path / "out" / "jevref.json").read_text())["graphs"]["fp16"]["recipe"]
    kept = [f"torso.model.layers.1.mlp.{name}_proj.weight" for name in ("up", "down")]
    assert recipe["too_large_for_fp16"] == kept


@pytest.mark.parametrize(("name", "tables"), [("kev", 1), ("strands-gemma4", 2), ("clef", 2)])
def test_embeddings_are_rounded_and_activations_are_not(exported, name, tables):
    for precision, bits in [("q8", 8), ("q4", 4)]:
        graph = graph_of(exported(name), precision)
        seen = Counter((node.op_type, node.attributes.get_int("bits")) for node in graph)
        assert seen["GatherBlockQuantized", bits] == tables and seen["MatMulNBits", bits] > 12
        products = [node for node in graph if node.op_type == "MatMulNBits"]
        assert {node.attributes.get_int("accuracy_level") for node in products} == {1}


def test_debertas_attention_is_fused_and_its_positions_are_constants(exported):
    graph = graph_of(exported("open-jev"), "int8")
    operators = Counter(node.op_type for node in graph)
    assert (operators["Attention"], operators["Softmax"]) == (3, 0)
    assert sum(name.startswith("folded_") for name in graph.initializers) == 2 * 3
    assert not [name for name in graph.initializers if "rel_emb" in name or "proj.weight.T" in name]


@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_are_within_a_step_and_a_half_of_their_matrix(bits):
    torch.manual_seed(0)
    matrix = torch.randn(40, 96) * torch.logspace(-2, 2, 40)[:, None]
    matrix[3] = 0
    steps = matrix.view(40, 3, 32).abs().amax(2).repeat_interleave(32, 1) / 2 ** (bits - 1)
    assert ((Blocks.nearest(matrix, bits).values() - matrix).abs() <= 1.5 * steps).all()


def moments_of(tokens):
    moments = Moments(tokens.shape[1])
    moments.add(tokens, torch.ones(len(tokens)))
    return moments


def test_feedback_halves_the_error_of_4_bits_on_correlated_inputs():
    torch.manual_seed(0)
    tokens = torch.randn(3000, 24) @ torch.randn(24, 128) + 0.3 * torch.randn(3000, 128)
    (fitting, unseen), weight = tokens.split(2000), torch.randn(64, 128)
    [fed_back] = round_group([weight], moments_of(fitting), ["q4"])["q4"]
    plain, exact = fed_back.in_blocks_of(4, weight), unseen @ weight.T
    assert (fed_back(unseen) - exact).std() < 0.5 * (plain(unseen) - exact).std()


def test_no_pair_of_weights_can_saturate_avx2(exported):
    graph = onnx_ir.load(exported("laya") / "onnx" / "model_int8.onnx").graph
    weights = [
        n.inputs[1].const_value.numpy() for n in graph if n.op_type == "MatMulIntegerToFloat"
    ]
    assert len(weights) == 4 * 7 + 2 * 6  # queries, keys, values and gates are products apart
    for weight in weights:
        pairs = weight.astype(int).reshape(-1, 2, weight.shape[1])
        assert 255 * abs(pairs.sum(1)).max() < 2**15 and abs(pairs).max() > 64


def test_outlier_channels_and_a_large_mean_do_not_spoil_a_product():
    torch.manual_seed(0)
    spread = torch.ones(128).index_fill(0, torch.tensor([3, 70]), 60.0)
    tokens, weight = torch.randn(3000, 128) * spread + 200, torch.randn(64, 128) / spread
    fitting, unseen = tokens.split(2000)
    [rounded] = round_group([weight], moments_of(fitting), ["int8"])["int8"]
    exact = unseen @ weight.T
    assert (rounded(unseen) - exact).std() < 0.015 * (exact - exact.mean(0)).std()


def test_moments_in_batches_equal_numpys():
    torch.manual_seed(0)
    tokens, weights = torch.randn(300, 8) + 1000, torch.rand(300)
    moments = Moments(8)
    for batch in zip(tokens.split(70), weights.split(70), strict=True):
        moments.add(*batch)
    wanted = np.cov(tokens.double().numpy().T, aweights=weights.numpy(), bias=True)
    np.testing.assert_allclose(moments.covariance[0], wanted, atol=1e-3)


def test_the_product_that_causes_the_drift_is_found(decider):
    model = decider("llama")
    rows = [row for body in tiny.random_requests(8, seed=16) for row in model.plan(body)[1].rows]
    rounded = calibration.calibrate(
        [trace(model).graph], model.module, rows, ["int8"], 8192
    ).rounded["int8"]
    culprit = "torso.model.layers.0.mlp.up_proj.weight"
    rounded[culprit].weight.whole.floor_divide_(32).mul_(32)
    shares = calibration.drift_shares(model.module, rounded, rows, True, 4096)
    assert shares[culprit] > 0.9 and sum(shares.values()) == pytest.approx(1)


def test_the_fewest_weights_are_raised_within_the_budget():
    shares = {"big": 0.4, "small": 0.3, "medium": 0.2, "idle": 0.1}
    costs = {"big": 0.5, "small": 0.02, "medium": 0.1, "idle": 0.38}
    assert choose_to_raise(shares, costs, [], cut=0.75, budget=1) == ["small"]
    assert choose_to_raise(shares, costs, [], cut=0.1, budget=0.15) == ["small", "medium"]
    assert choose_to_raise(shares, costs, ["small", "medium"], cut=0.1, budget=0.15) == []


def test_the_search_stops_once_inside_its_aim_or_out_of_budget():
    shares, costs = {"a": 0.6, "b": 0.3, "c": 0.1}, dict.fromkeys("abc", 0.1)

    def measure(raised):
        return Drift(*[sum(shares[name] for name in shares if name not in raised) ** 0.5] * 3)

    def raised(limit, budget):
        names, trials = search(measure, lambda: shares, costs, Drift(*[limit] * 3), budget)
        return "".join(names), len(trials)

    assert [raised(2, 0.25), raised(0.9, 0.25)] == [("", 1), ("a", 2)]
    assert [raised(0.01, 0.25), raised(0.01, 0)] == [("ab", 1), ("", 0)]


@pytest.mark.parametrize(("precision", "limit"), [("int8", 0.005), ("q4", 0.08)])
def test_raising_layers_brings_a_failing_graph_inside_its_limits(
    checkpoint, tmp_path, precision, limit
):
    options = {
        "precisions": [precision],
        "calibration": tiny.random_requests(40, seed=17),
        "fixtures": tiny.random_requests(30, seed=18),
        "limits": {"mean": limit, "p95": 1, "worst": 1},
    }
    assert not jevref_export.export(checkpoint("kev"), tmp_path / "a", max_raised=0, **options)
    assert not (tmp_path / "a").exists()
    assert jevref_export.export(checkpoint("kev"), tmp_path / "b", max_raised=0.9, **options)
    recipe = json.loads((tmp_path / "b" / "jevref.json").read_text())["graphs"][precision]["recipe"]
    assert 0 < len(recipe["raised"]) < recipe["rounded_matrices"]


def test_side_paths_cut_the_drift_and_keep_answers_apart(checkpoint, exported, drift_of, tmp_path):
    (tmp_path / "r.yaml").write_text("{precisions: int8, side_paths: true, max_raised: 0}")
    options = {"calibration": tiny.random_requests(32, seed=99), "verify": False}
    jevref_export.export(
        checkpoint("llama"), tmp_path / "out", config=tmp_path / "r.yaml", **options
    )
    model, measure = jevref.load(tmp_path / "out"), drift_of("llama")
    assert measure(model) < measure(jevref.load(exported("llama"), precision="int8"))
    requests = [{**body, "questions": tiny.NOUL} for body in tiny.random_requests(30, seed=23)]
    alone = [model.decide(**request) for request in requests]
    tiny.assert_same_answers(model.decide_many(requests), alone, tolerance=1e-5)


def test_the_first_tokens_keys_are_replaced_only_where_it_is_that_token(tmp_path):
    folder = tiny.save_chat_model(tmp_path / "model", "llama")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    requests = [
        {**body, "state": f"A{i}"} for i, body in enumerate(tiny.random_requests(20, seed=19))
    ]
    jevref_export.export(
        folder, tmp_path / "out", precisions=["int8"], calibration=requests, verify=False
    )
    manifest = json.loads((tmp_path / "out" / "jevref.json").read_text())
    model = jevref.load(tmp_path / "out")
    assert manifest["graphs"]["int8"]["recipe"]["first_token_in_float"] == model.tokenizer.token_id(
        "A"
    )
    answers = [model.decide(state, tiny.NOUL).answers["q"].noul for state in ("x1", "y1")]
    assert answers[0] != answers[1]


def test_calibration_never_sees_the_gates_requests():
    fixtures = load_fixtures("standard")
    assert sum(len(fixture["questions"]) for fixture in fixtures) >= 100
    bundled, own = Recipe(model="any"), Recipe(model="any", calibration=fixtures)
    assert load_calibration(bundled, fixtures) == load_calibration(bundled, [])
    assert load_calibration(own, fixtures[2:]) == fixtures[:2]
    with pytest.raises(jevref.JevrefError, match="Give separate sets"):
        load_calibration(own, fixtures)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("model", ["smollm2-135m", "bart-large-mnli"])
def test_real_weights_pass_the_default_limits(tmp_path, model):
    outcome = jevref_export.export(model, tmp_path / "out", precisions=["int8", "q8"])
    assert outcome.written == ["q8", "int8"]
    assert outcome.report.graphs["int8"].counts["questions"] >= 300
