"""What published checkpoints have and the tiny ones lack: other storage, and other variants."""

import json
import shutil

import pytest
import safetensors.torch
import torch

import jevref
import tiny

D2_CONFIG = D3_CONFIG = "decision_config.json"
BEKKO_CONFIG = "0_BekkoInference/inference_config.json"
STRANDS_CONFIG = "strands_decider_config.json"
AUTOTRUST_HEAD = "adapter_vllm/decision_head.json"


def requests_for(name):
    return tiny.random_requests(2, seed=21, name=name)


@pytest.mark.parametrize(
    ("name", "file", "change"),
    [
        ("open-jev", "open_jev_config.json", {"pool": "q-opt"}),
        ("julia", "julia_config.json", {"format_version": 2}),
        ("bekko", BEKKO_CONFIG, {"task_tokens": {"noul": "[N]"}}),
        ("bekko", BEKKO_CONFIG, {"choice_interaction": {"heads": 4}}),
        ("bekko", BEKKO_CONFIG, {"query_truncation": "right"}),
        ("strands", STRANDS_CONFIG, {"head_type": "slot"}),
        ("strands", STRANDS_CONFIG, {"head_type": "token_readout"}),
        ("strands", STRANDS_CONFIG, {"attention_mode": "prefix_bidir"}),
        ("strands", STRANDS_CONFIG, {"full_weight_targets": ["norm"]}),
        ("decision2", D2_CONFIG, {"prompt_version": "decision2-later"}),
        ("decision2", D2_CONFIG, {"head_variant": "typed"}),
        ("decision2", D2_CONFIG, {"readout": "label_token"}),
        ("decision2", D2_CONFIG, {"dec_residual": {"rank": 8}}),
        ("decision2", "MODEL_MANIFEST.json", {"storage": {"codec": "bf16z"}}),
        ("decision3", D3_CONFIG, {"format_version": 2}),
        ("decision3", D3_CONFIG, {"prompt": "pplx"}),
        ("decision3", D3_CONFIG, {"pooling": "mean"}),
        ("decision3", D3_CONFIG, {"attention_mode": "sliding"}),
        ("decision3", D3_CONFIG, {"prompt_layout": "header-v1"}),
        ("decision3", D3_CONFIG, {"systemone": {"box": True}}),
        ("decision3", D3_CONFIG, {"codes": ["A", "B"]}),
        ("autotrust", AUTOTRUST_HEAD, {"prefix_token": 2}),
    ],
)
def test_a_variant_that_is_not_implemented_is_refused_by_name(copy_of, name, file, change):
    folder = copy_of(name)
    tiny.edit_json(folder / file, **change)
    with pytest.raises(jevref.CheckpointError, match=next(iter(change))):
        jevref.load(folder)


@pytest.mark.parametrize(
    ("name", "torso"), [("clef-flash", "qwen3_omni_moe"), ("decision3", "qwen3_vl")]
)
def test_a_torso_that_is_not_implemented_is_refused_by_name(copy_of, name, torso):
    folder = copy_of(name)
    (folder / "config.json").write_text(json.dumps({"model_type": torso}))
    with pytest.raises(jevref.CheckpointError, match=torso):
        jevref.load(folder)


def test_another_familys_decision_config_is_not_mistaken(copy_of):
    folder = copy_of("decision3")
    (folder / D3_CONFIG).write_text('{"prompt_version": "structured-segmented-candidate-v2"}')
    with pytest.raises(jevref.CheckpointError, match="not a checkpoint of a known family"):
        jevref.load(folder)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_16_bit_files_answer_as_their_values_do_in_fp32(checkpoint, tmp_path, name, dtype):
    results = []
    for stored in (dtype, torch.float32):
        folder = tiny.copy_folder(checkpoint(name), tmp_path / str(stored))
        for file in folder.rglob("*.safetensors"):
            tiny.edit_tensors(
                file, lambda t, to=stored: t.update({n: t[n].to(dtype).to(to) for n in t})
            )
        for file in folder.glob("adapters/*.json"):
            tiny.edit_json(file, base_engine_sha256=None)
        results.append(list(jevref.load(folder).decide_many(requests_for(name))))
    tiny.assert_same_answers(*results)


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_a_bf16_torso_runs_under_an_fp32_head(decider, name):
    got = tiny.probabilities(decider(name, dtype="bf16").decide_many(requests_for(name)))
    change = abs(got - tiny.probabilities(decider(name).decide_many(requests_for(name))))
    assert 0 < change.mean() < 0.05
    assert {p.dtype for p in decider(name, dtype="bf16").module.head.parameters()} == {
        torch.float32
    }


@pytest.mark.parametrize(
    ("name", "base"),
    [("strands", "base"), ("strands-gemma4", "base"), ("clef-flash", ""), ("decision3", "")],
)
def test_shards_follow_the_index_and_those_of_skipped_tensors_are_not_needed(
    copy_of, decider, name, base
):
    folder = copy_of(name)
    [file] = (folder / base).glob("model*.safetensors")
    tensors = {key: tensor.clone() for key, tensor in safetensors.torch.load_file(file).items()}
    file.unlink()
    tensors["model.audio_tower.layers.0.weight"] = torch.ones(1)
    shards = {key: f"part.safetensors-{index % 3}.safetensors" for index, key in enumerate(tensors)}
    for shard in set(shards.values()):
        held = {key: tensor for key, tensor in tensors.items() if shards[key] == shard}
        safetensors.torch.save_file(held, folder / base / shard)
    shards |= {"mtp.fc.weight": "absent.safetensors", "model.vision_tower.x": "absent.safetensors"}
    (folder / base / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    wanted = decider(name).decide_many(requests_for(name))
    tiny.assert_same_answers(jevref.load(folder).decide_many(requests_for(name)), wanted)


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_a_stray_tensor_in_any_file_is_an_error(checkpoint, tmp_path, name):
    files = [path.relative_to(checkpoint(name)) for path in checkpoint(name).rglob("*.safetensors")]
    second_form = ("adapter", "head.safetensors") if name == "autotrust" else ()
    for index, file in enumerate(file for file in files if file.parts[0] not in second_form):
        folder = tiny.copy_folder(checkpoint(name), tmp_path / str(index))
        tiny.edit_tensors(folder / file, lambda tensors: tensors.update(stray=torch.ones(1)))
        with pytest.raises(jevref.CheckpointError, match=r"unused \(stray\)"):
            jevref.load(folder)


def test_an_untied_output_matrix_must_be_there(copy_of):
    folder = copy_of("clef-flash")
    tiny.edit_tensors(next(folder.glob("model-*")), lambda tensors: tensors.pop("lm_head.weight"))
    with pytest.raises(jevref.CheckpointError, match=r"missing \(lm_head.weight\)"):
        jevref.load(folder)


@pytest.mark.parametrize("name", ["kev-qwen35", "strands", "vega"])
def test_the_caller_may_name_the_base(copy_of, decider, tmp_path, name):
    folder = copy_of(name)
    base = shutil.move(folder / "base", tmp_path / "elsewhere")
    wanted = decider(name).decide_many(requests_for(name))
    tiny.assert_same_answers(jevref.load(folder, base=base).decide_many(requests_for(name)), wanted)
