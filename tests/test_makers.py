"""Seeded random requests through jevref and through the makers' own packages."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import transformers

import tiny
from makers import MAKERS, for_vega, from_wire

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


IMAGE_SIZES = [(64, 48), (33, 90), (700, 300), (5, 5)]


def test_strands_reads_images_as_its_maker_does(checkpoint, decider, monkeypatch):
    from strands_decider.infer import EngineConfig
    from strands_decider.schema import SystemOneRequest
    from strands_decider.vision import load_vision_engine

    monkeypatch.chdir(checkpoint("strands-vl"))
    # A question at a time: under transformers 5.27 the maker cannot fork its cache for several.
    engine = load_vision_engine(".", EngineConfig(device="cpu", max_batch=1))
    for number, request in enumerate(tiny.random_requests(12, seed=21, words=8)):
        sizes = random.Random(number).sample(IMAGE_SIZES, 1 + number % 2)
        request["images"] = [tiny.data_url(tiny.picture(*size, number)) for size in sizes]
        answers = engine.evaluate(SystemOneRequest.model_validate(request)).model_dump()["answers"]
        theirs = np.concatenate(list(from_wire(answers).values()))
        ours = tiny.probabilities([decider("strands-vl").decide(**request)])
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_vega_reads_an_image_as_its_maker_does(copy_of, decider, monkeypatch):
    import vegaml

    def without_video(folder, **options):
        """The maker's own processor would also make one for video, which needs torchvision."""
        return SimpleNamespace(
            tokenizer=transformers.AutoTokenizer.from_pretrained(folder),
            image_processor=transformers.Qwen2VLImageProcessorPil.from_pretrained(
                folder, **options
            ),
        )

    monkeypatch.setattr(transformers.AutoProcessor, "from_pretrained", without_video)
    monkeypatch.chdir(copy_of("vega"))
    vega = vegaml.load(".", device="cpu")
    for size, request in zip(IMAGE_SIZES, tiny.random_requests(4, seed=22), strict=True):
        image, questions = tiny.picture(*size), request["questions"]
        answers = vega.decide_image(image, for_vega(questions))["answers"]
        theirs = [p for answer in answers.values() for p in answer["probs"].values()]
        ours = tiny.probabilities([decider("vega").decide("", questions, images=[image])])
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
