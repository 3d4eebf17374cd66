import onnxruntime
import pytest
import torch

import tiny
from test_conformance import cases, check, load

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device"),
]
HAS_PROVIDER = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_torch_conforms(decider, name):
    for _, case in (one.values for one in cases([name])):
        check(decider(name, device="cuda", **case.get("options", {})), case)


@pytest.mark.skipif(not HAS_PROVIDER, reason="onnxruntime-gpu is not installed")
@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_the_fp32_export_conforms(exported, name):
    for _, case in (one.values for one in cases([name])):
        check(load(exported(name), provider="cuda", **case.get("options", {})), case)


@pytest.mark.parametrize("placement", [{"device": "cuda"}, {"device_map": "auto"}])
@pytest.mark.parametrize("name", ["autotrust-vl", "jev-35b", "gev"])
def test_bf16_with_an_image_stays_near_the_cpus_answer(decider, name, placement):
    request = {"state": "s", "questions": tiny.NOUL, "images": [tiny.picture(64, 48)]}
    got = decider(name, dtype="bf16", **placement).decide(**request)
    tiny.assert_same_answers([got], [decider(name).decide(**request)], 0.15)
