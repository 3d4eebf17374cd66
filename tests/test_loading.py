import dataclasses
import shutil

import pytest
import torch
import transformers

import jevref
import tiny
from jevref import families

REQUESTS = tiny.random_requests(3, seed=9)
ESSENTIAL_FILES = [
    ("kev", "head.pt"),
    ("kev", "adapter_model.safetensors"),
    ("kev", "base/model.safetensors"),
    ("kev", "base/config.json"),
    ("laya", "model.safetensors"),
    ("laya", "rl_agent_config.json"),
    ("laya", "encoder/config.json"),
    ("laya", "tokenizer/tokenizer.json"),
    ("llama", "model.safetensors"),
    ("llama", "tokenizer.json"),
    ("bart", "config.json"),
    ("bart", "tokenizer.json"),
]


@pytest.mark.parametrize(("name", "file"), ESSENTIAL_FILES)
@pytest.mark.parametrize("damage", ["half", "absent"])
def test_a_half_downloaded_checkpoint_gets_one_line(checkpoint, tmp_path, name, file, damage):
    path = tiny.copy_folder(checkpoint(name), tmp_path) / file
    content = path.read_bytes()
    path.unlink()
    if damage == "half":
        path.write_bytes(content[: len(content) // 2])
    with pytest.raises(jevref.CheckpointError, match="download") as error:
        jevref.load(tmp_path / "copy")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda t: t.pop("model.norm.weight"), r"1 missing \(norm.weight\)"),
        (lambda t: t.update({"pointer.weight": torch.ones(2)}), r"1 unused \(pointer.weight\)"),
        (lambda t: t.update({"model.norm.weight": torch.ones(2)}), "1 misshapen"),
    ],
)
def test_weights_must_fit_exactly(checkpoint, tmp_path, edit, words):
    folder = tiny.copy_folder(checkpoint("llama"), tmp_path)
    tiny.edit_tensors(folder / "model.safetensors", edit)
    with pytest.raises(jevref.CheckpointError, match=words):
        jevref.load(folder)


def test_bf16_shards_run_in_fp32_and_a_missing_one_is_named(checkpoint, decider, tmp_path):
    folder = tiny.copy_folder(checkpoint("llama"), tmp_path)
    (folder / "model.safetensors").unlink()
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint("llama"), dtype="bfloat16")
    model.save_pretrained(folder, max_shard_size="60KB")
    sharded = jevref.load(folder)
    assert sharded.info.precision == "fp32"
    tiny.assert_same_answers(
        sharded.decide_many(REQUESTS), decider("llama").decide_many(REQUESTS), 0.02
    )
    shard = max(folder.glob("model-*"))
    shard.unlink()
    with pytest.raises(jevref.CheckpointError, match=shard.name):
        jevref.load(folder)


@pytest.mark.parametrize("name", ["llama", "granite", "bart"])
def test_a_bf16_torso_stays_near_fp32(decider, name):
    got = tiny.probabilities(decider(name, dtype="bf16").decide_many(REQUESTS))
    change = abs(got - tiny.probabilities(decider(name).decide_many(REQUESTS)))
    assert 0 < change.mean() < 0.02


def test_a_checkpoints_own_code_is_not_run(checkpoint, tmp_path):
    folder = tiny.copy_folder(checkpoint("llama"), tmp_path)
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    tiny.edit_json(folder / "config.json", model_type="custom", auto_map={"AutoConfig": "custom.C"})
    with pytest.raises(jevref.CheckpointError, match="runs no code"):
        jevref.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "vela"}, "no family 'vela'"),
        ({"family": "kev"}, r"has no head\.pt"),
        ({"precision": "int8"}, "precision does not apply"),
        ({"revision": "main"}, "has no revisions"),
        ({"subfolder": "absent"}, "no folder 'absent'"),
        ({"subfolder": "../.."}, "lies outside"),
        ({"dtype": "int4"}, "dtype is 'int4'"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": {"box": 1}}, "temperature"),
        ({"max_length": 9000}, "8,192 positions"),
        ({"temprature": 2}, "not a setting"),
    ],
)
def test_an_option_that_does_not_fit_is_named(checkpoint, options, words):
    with pytest.raises(jevref.CheckpointError, match=words):
        jevref.load(checkpoint("laya"), **options)


def test_a_subfolder_is_a_checkpoint(checkpoint, tmp_path):
    shutil.copytree(checkpoint("kev"), tmp_path / "small")
    assert jevref.load(tmp_path, subfolder="small").info.family == "kev"


def test_fallback_logs_each_failure(checkpoint, tmp_path, caplog):
    model = jevref.load(tmp_path, family="laya", fallback=["absent", checkpoint("kev")])
    assert model.info.family == "kev"
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2
    with pytest.raises(jevref.CheckpointError, match="None of the models"):
        jevref.load(tmp_path, fallback="absent")


def test_two_families_that_claim_a_checkpoint_must_be_told_apart(checkpoint, monkeypatch):
    monkeypatch.setitem(families._registry(), "twin", None)  # so that it is removed afterwards
    jevref.register_family(dataclasses.replace(families.family_named("kev"), name="twin"))
    assert jevref.load(checkpoint("kev"), family="twin").info.family == "twin"
    with pytest.raises(jevref.CheckpointError, match="kev and twin"):
        jevref.load(checkpoint("kev"))
