"""Images through every door. test_conformance and test_makers hold the answers to the makers'."""

import json
import struct
import zlib

import pytest
import torch
import transformers
import typesafe_sdk
from PIL import Image

import jevref
import jevref_export
import jevref_verify
import tiny
from serving import ROUTE, serving

FAMILIES = ["autotrust-vl", "clef-flash", "decision3", "strands-vl", "vega"]
WIDE, TALL = tiny.picture(90, 50), tiny.picture(40, 70, seed=1)
PNG = tiny.encoded(WIDE)
QUESTIONS = tiny.NOUL | {"other": {"type": "noul", "instructions": "Is it red?"}}


def png_that_claims(side):
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def requests_for(name):
    state, second = ("", []) if name == "vega" else ("A parcel.", [TALL])
    return [
        {"state": state, "questions": QUESTIONS, "images": one}
        for one in ([WIDE], None, [TALL], [WIDE, *second])
    ]


@pytest.fixture
def model(decider):
    return decider("autotrust-vl")


@pytest.mark.parametrize("name", FAMILIES)
def test_packed_requests_answer_as_each_does_on_the_plain_path(decider, name):
    requests = requests_for(name)
    results = list(decider(name).decide_many(requests))
    tiny.assert_same_answers(results, [decider(name, plain=True).decide(**one) for one in requests])
    assert len({result.answers["q"].noul for result in results[:3]}) == 3


@pytest.mark.parametrize(
    ("name", "base"), [("decision3", ""), ("strands-vl", "base"), ("clef-flash", "")]
)
def test_the_torso_reads_images_as_transformers_whole_model_does(copy_of, name, base):
    folder = copy_of(name)
    if name == "decision3":  # transformers' own model is causal
        tiny.edit_json(folder / "decision_config.json", attention_mode="causal")
    model, seen = jevref.load(folder, plain=True), []
    torso = model.module.torso.model
    torso.register_forward_hook(lambda *call: seen.append(call[2].last_hidden_state))
    [prompt] = model.decide("A parcel.", tiny.NOUL, images=[WIDE, TALL]).prompts
    stock = transformers.AutoModel.from_pretrained(folder / base, dtype=torch.float32)
    stock.language_model.load_state_dict(torso.state_dict())  # with any LoRA merged
    processor = transformers.Qwen2VLImageProcessorPil.from_dict(
        model.info.settings.vision.processor
    )
    ids = torch.tensor([prompt.input_ids])
    kinds = (ids == stock.config.image_token_id).int()
    wanted = stock(
        ids, mm_token_type_ids=kinds, **processor(images=[WIDE, TALL], return_tensors="pt")
    )
    torch.testing.assert_close(seen[0], wanted.last_hidden_state, atol=1e-4, rtol=0)


def test_every_form_of_an_image_gives_one_answer(model, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    url = tiny.data_url(WIDE)
    bodies = [{"state": "s", "images": [one]} for one in (WIDE, PNG, url, tmp_path / "a.png")]
    parts = WIDE, {"image": url}, {"type": "image_url", "image_url": {"url": url}}
    bodies += [{"state": [part, "s"]} for part in parts]
    bodies += [
        {"state": "<a>s", "assets": {"<a>": {"type": "image", "data_base64": url.split(",")[1]}}}
    ]
    results = list(model.decide_many(body | {"questions": tiny.NOUL} for body in bodies))
    tiny.assert_same_answers(results, [results[0]] * len(bodies))


def test_an_image_is_encoded_once_for_all_questions(checkpoint):
    model, calls = jevref.load(checkpoint("decision3")), []
    model.module.tower.register_forward_hook(lambda *_: calls.append(1))
    assert len(model.decide("s", QUESTIONS, images=[WIDE, TALL, PNG]).prompts) == 2
    assert len(calls) == 2


def test_a_kept_state_is_not_taken_for_one_with_another_image(checkpoint, decider):
    model, images = (
        jevref.load(checkpoint("autotrust-vl")),
        [tiny.picture(90, 50, seed) for seed in (1, 2, 1)],
    )
    requests = [{"state": "late " * 80, "questions": QUESTIONS, "images": [one]} for one in images]
    wanted = decider("autotrust-vl", plain=True).decide_many(requests)
    tiny.assert_same_answers([model.decide(**one) for one in requests], wanted)


def test_text_cannot_pass_for_an_image(model):
    pad = model.tokenizer.token_id("<|image_pad|>")
    states = "s", "<|vision_start|><|image_pad|><|vision_end|>"
    counts = {
        model.decide(one, tiny.NOUL, images=[WIDE]).prompts[0].input_ids.count(pad)
        for one in states
    }
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ([b"not an image"], r"images\[0\] is not an image"),
        ([PNG, PNG[:200]], r"images\[1\] is a broken image"),
        ([tiny.encoded(WIDE, "TIFF")], "not an image in PNG"),
        ([png_that_claims(8000)], "limit of 50,000,000"),
        ([png_that_claims(60_000)], "limit of 50,000,000"),
        ([bytes(21 * 2**20)], "limit of 20,971,520 bytes"),
        ([b"never decoded"] * 9, "9 images, and the limit is 8"),
        ([Image.new("RGB", (1000, 1))], "cannot be resized"),
        (["https://a.example/a.png"], "fetches no URL"),
        ([__file__], "only if it is given as a Path"),
        ([3], "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused(model, images, words):
    with pytest.raises(jevref.RequestError, match=words):
        model.decide("s", tiny.NOUL, images=images)


@pytest.mark.parametrize("name", ["laya", "kev", "autotrust", "clef"])
def test_a_text_only_checkpoint_refuses_images(decider, name):
    for request in ({"state": "s", "images": [PNG]}, {"state": [{"image": tiny.data_url(WIDE)}]}):
        with pytest.raises(jevref.RequestError, match="reads text only"):
            decider(name).decide(questions=tiny.NOUL, **request)


def test_the_command_takes_an_image(run, checkpoint, model, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    flags = "decide", checkpoint("autotrust-vl"), "-s", "s", "-q", "Is it late?", "--image"
    wanted = model.decide("s", {"answer": tiny.NOUL["q"]}, images=[WIDE])
    assert run(*flags, tmp_path / "a.png").records == [wanted.to_dict()]
    run(*flags, tmp_path / "absent.png").assert_could_not_run("cannot read")


def test_the_official_sdk_sends_an_image_and_no_request_opens_a_path(model, tmp_path):
    wanted = model.decide(["See ", WIDE, "."], tiny.NOUL).answers["q"].noul
    (tmp_path / "a.png").write_bytes(PNG)
    with (
        serving({"jev": model}) as client,
        typesafe_sdk.TypeSafeClient(api_key="none", base_url=str(client.base_url)) as sdk,
    ):
        image = typesafe_sdk.Image(PNG)
        answered = sdk.system_one("See <photo>.", tiny.NOUL, assets={"<photo>": image})
        assert answered.answers["q"].noul == pytest.approx(wanted, abs=1e-5)
        assert sdk.system_one(["See ", image, "."], tiny.NOUL).answers == answered.answers
        named = client.post(
            ROUTE, json={"state": [{"image": str(tmp_path / "a.png")}], "questions": tiny.NOUL}
        )
        assert named.status_code == 422 and "fetches no URL" in named.text


@pytest.mark.parametrize("name", ["clef-flash", "decision3", "strands-vl", "vega"])
def test_an_export_has_the_tower_and_answers_as_torch_does(export_once, decider, name):
    folder, requests = export_once(name, "sighted", ["fp32"]), requests_for(name)
    assert (folder / "onnx/vision.onnx").exists()
    tiny.assert_same_answers(
        jevref.load(folder).decide_many(requests), decider(name).decide_many(requests)
    )


def test_a_text_only_export_refuses_images_and_replays_as_such(checkpoint, exported, tmp_path):
    jevref_export.export(
        checkpoint("decision3"),
        tmp_path / "out",
        config=exported("decision3"),
        precisions=["fp32"],
        verify=False,
    )
    for folder in (exported("decision3"), tmp_path / "out"):
        assert not list(folder.glob("onnx/vision*"))
        with pytest.raises(jevref.RequestError, match="reads text only"):
            jevref.load(folder).decide("s", tiny.NOUL, images=[WIDE])


def test_the_gate_catches_a_fault_that_only_images_meet(checkpoint, exported, tmp_path):
    source, folder = (
        checkpoint("autotrust-vl"),
        tiny.copy_folder(exported("autotrust-vl"), tmp_path),
    )
    options = {
        "precisions": ["fp32"],
        "fixtures": tiny.random_requests(2, 0, name="autotrust-vl"),
        "probes": False,
    }
    assert jevref_verify.verify(source, folder, **options)
    manifest = json.loads((folder / "jevref.json").read_text())
    manifest["settings"]["vision"]["processor"]["image_mean"] = [0.4] * 3
    (folder / "jevref.json").write_text(json.dumps(manifest))
    assert not jevref_verify.verify(source, folder, **options)
