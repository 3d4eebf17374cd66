import json

import numpy as np
import onnx_ir
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic

import jevref
import jevref_export
import tiny
from jevref_export.calibration import load_calibration
from jevref_export.int8 import calibrate as calibration
from jevref_export.int8.rounding import round_group
from jevref_export.int8.search import choose_to_raise
from jevref_export.trace import trace
from jevref_verify.fixtures import load_fixtures

MODELS = ["llama", "qwen3", "qwen3.5", "gemma4", "bekko", "granite", "kev", "laya", "bart", "bert"]


@pytest.mark.parametrize("name", MODELS)
def test_int8_drifts_far_less_than_stock_dynamic_quantisation(decider, exported, tmp_path, name):
    requests = tiny.random_requests(20, seed=14)
    exact = tiny.probabilities(decider(name).decide_many(requests))

    def drift(model):
        return abs(tiny.probabilities(model.decide_many(requests)) - exact).mean()

    stock = tiny.copy_folder(exported(name), tmp_path)
    graph = "onnx/model.onnx"
    quantize_dynamic(exported(name) / graph, stock / graph, op_types_to_quantize=["MatMul"])
    assert (
        1e-5
        < drift(jevref.load(exported(name), precision="int8"))
        < 0.7 * drift(jevref.load(stock))
    )


@pytest.mark.parametrize("name", MODELS)
def test_an_answer_does_not_depend_on_what_it_is_packed_with(exported, name):
    model = jevref.load(exported(name), precision="int8")
    requests = tiny.random_requests(10, seed=15, words=60)
    alone = [
        model.decide(r["state"], {"q": one}) for r in requests for one in r["questions"].values()
    ]
    tiny.assert_same_answers(model.decide_many(requests), alone, tolerance=1e-5)


def test_no_pair_of_weights_can_saturate_avx2(exported):
    graph = onnx_ir.load(exported("laya") / "onnx" / "model_int8.onnx").graph
    weights = [
        n.inputs[1].const_value.numpy() for n in graph if n.op_type == "MatMulIntegerToFloat"
    ]
    assert len(weights) == 4 * 4 + 2 * 4  # four products in each layer of torso and head
    for weight in weights:
        pairs = weight.astype(int).reshape(-1, 2, weight.shape[1])
        assert 255 * abs(pairs.sum(1)).max() < 2**15 and abs(pairs).max() > 64


def test_outlier_channels_and_a_large_mean_do_not_spoil_a_product():
    torch.manual_seed(0)
    spread = torch.ones(128).index_fill(0, torch.tensor([3, 70]), 60.0)
    tokens, weight = torch.randn(3000, 128) * spread + 200, torch.randn(64, 128) / spread
    fitting, unseen = tokens.split(2000)
    [rounded] = round_group([weight], fitting.mean(0), fitting.T.cov(), len(fitting))
    exact = unseen @ weight.T
    assert (rounded(unseen) - exact).std() < 0.015 * (exact - exact.mean(0)).std()


def test_moments_in_batches_equal_numpys():
    torch.manual_seed(0)
    tokens, weights = torch.randn(300, 8) + 1000, torch.rand(300)
    moments = calibration.Moments(8)
    for batch in zip(tokens.split(70), weights.split(70), strict=True):
        moments.add(*batch)
    wanted = np.cov(tokens.double().numpy().T, aweights=weights.numpy(), bias=True)
    np.testing.assert_allclose(moments.covariance, wanted, atol=1e-3)


def test_the_product_that_causes_the_drift_is_found(decider):
    model = decider("llama")
    rows = [row for body in tiny.random_requests(8, seed=16) for row in model.plan(body)[1].rows]
    calibrated = calibration.calibrate(trace(model).graph, model.module, rows)
    culprit = "torso.model.layers.0.mlp.up_proj.weight"
    calibrated.rounded[culprit].weight.floor_divide_(32).mul_(32)
    shares = calibration.drift_shares(model.module, calibrated, rows)
    assert shares[culprit] > 0.9 and sum(shares.values()) == pytest.approx(1)


def test_the_fewest_weights_are_raised_within_the_budget():
    shares = {"big": 0.4, "small": 0.3, "medium": 0.2, "idle": 0.1}
    costs = {"big": 0.5, "small": 0.02, "medium": 0.1, "idle": 0.38}
    assert choose_to_raise(shares, costs, [], cut=0.75, budget=1) == ["small"]
    assert choose_to_raise(shares, costs, [], cut=0.1, budget=0.15) == ["small", "medium"]
    assert choose_to_raise(shares, costs, ["small", "medium"], cut=0.1, budget=0.15) == []


def test_raising_layers_brings_a_failing_graph_inside_its_limits(checkpoint, tmp_path):
    options = {
        "precisions": ["int8"],
        "calibration": tiny.random_requests(40, seed=17),
        "fixtures": tiny.random_requests(30, seed=18),
        "limits": {"mean": 0.005, "p95": 1, "worst": 1},
    }
    assert not jevref_export.export(checkpoint("kev"), tmp_path / "a", max_raised=0, **options)
    assert not (tmp_path / "a").exists()
    assert jevref_export.export(checkpoint("kev"), tmp_path / "b", max_raised=0.9, **options)
    recipe = json.loads((tmp_path / "b" / "jevref.json").read_text())["graphs"]["int8"]["recipe"]
    assert 0 < len(recipe["raised_to_fp32"]) < recipe["products"]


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
    assert load_calibration(None, fixtures) == load_calibration(None, [])
    assert load_calibration(fixtures, fixtures[2:]) == fixtures[:2]
    with pytest.raises(jevref.JevrefError, match="Give separate sets"):
        load_calibration(fixtures, fixtures)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("model", ["smollm2-135m", "bart-large-mnli"])
def test_real_weights_pass_the_default_limits(tmp_path, model):
    outcome = jevref_export.export(model, tmp_path / "out", precisions=["int8"])
    assert outcome.written == ["int8"]
    assert len(outcome.report.graphs["int8"].changes) >= 100
