import os

import peft
import pytest
import torch
import transformers

import jevref
import tiny

REQUESTS = tiny.random_requests(3, seed=7)


@pytest.fixture
def folder(copy_of):
    return copy_of("kev")


def edit_head(folder, **changes):
    torch.save(torch.load(folder / "head.pt") | changes, folder / "head.pt")


@pytest.mark.parametrize("rank_stabilised", [False, True])
def test_the_merged_torso_equals_pefts_unmerged_one(folder, rank_stabilised):
    tiny.edit_json(folder / "adapter_config.json", use_rslora=rank_stabilised)
    base = transformers.AutoModel.from_pretrained(folder / "base")
    ids = torch.arange(20)[None]
    bare = base(ids).last_hidden_state
    adapted = peft.PeftModel.from_pretrained(base, folder)(ids).last_hidden_state
    merged = jevref.load(folder).module.torso.model(ids).last_hidden_state
    torch.testing.assert_close(merged, adapted, atol=1e-4, rtol=0)
    assert (merged - bare).abs().max() > 0.1


def test_full_weights_answer_as_the_adapter_does(decider, folder):
    decider("kev").module.torso.model.save_pretrained(folder)
    for file in ("adapter_config.json", "adapter_model.safetensors"):
        (folder / file).unlink()
    edit_head(folder, weights="full")
    wanted = decider("kev").decide_many(REQUESTS)
    tiny.assert_same_answers(jevref.load(folder).decide_many(REQUESTS), wanted)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda t: t.update({"other.lora_A.weight": torch.ones(1)}), "1 unused"),
        (lambda t: t.pop(next(iter(t))), "1 missing"),
        (lambda t: [t.pop(name) for name in list(t) if "layers.1.mlp.up" in name], "2 missing"),
        (lambda t: t.update({next(iter(t)): torch.ones(3, 3)}), "misshapen"),
    ],
)
def test_an_adapter_must_fit_exactly(folder, edit, words):
    tiny.edit_tensors(folder / "adapter_model.safetensors", edit)
    with pytest.raises(jevref.CheckpointError, match=words):
        jevref.load(folder)


@pytest.mark.parametrize("change", [{"use_dora": True}, {"init_lora_weights": "pissa"}])
def test_other_kinds_of_adapter_are_refused_by_name(folder, change):
    tiny.edit_json(folder / "adapter_config.json", **change)
    with pytest.raises(jevref.CheckpointError, match=next(iter(change))):
        jevref.load(folder)


@pytest.mark.parametrize(
    "change", [{"option_isolation": True}, {"special_embeddings": True}, {"temperature": 0}]
)
def test_settings_that_cannot_be_honoured_are_refused_by_name(folder, change):
    edit_head(folder, **change)
    with pytest.raises(jevref.CheckpointError, match=next(iter(change))):
        jevref.load(folder)


def test_code_in_the_pickle_is_not_run(folder, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    edit_head(folder, holdout=MakesFolder())
    with pytest.raises(jevref.CheckpointError, match="runs no code"):
        jevref.load(folder)
    assert not (tmp_path / "ran").exists()
