import pytest
import safetensors.torch
import torch

import jevref
import tiny

REQUESTS = tiny.random_requests(2, seed=22)


def test_a_training_folder_with_the_older_names_loads(copy_of, decider):
    folder = copy_of("strands")
    (folder / "strands_decider_config.json").rename(folder / "hobson_config.json")
    torch.save(safetensors.torch.load_file(folder / "head.safetensors"), folder / "slot_head.pt")
    with pytest.raises(jevref.CheckpointError, match="Keep one"):
        jevref.load(folder)
    (folder / "head.safetensors").unlink()
    wanted = decider("strands").decide_many(REQUESTS)
    tiny.assert_same_answers(jevref.load(folder).decide_many(REQUESTS), wanted)


def test_a_question_without_a_type_is_a_noul(decider):
    typeless = decider("strands").decide("s", {"q": {"instructions": "Is it late?"}})
    assert typeless == decider("strands").decide("s", tiny.NOUL)


def test_losing_only_the_closing_tag_is_no_cut(checkpoint, decider):
    state = "word " * 200 + "end"
    length = len(decider("strands").decide(state, tiny.NOUL).prompts[0].input_ids)
    for lost in range(12):
        result = jevref.load(checkpoint("strands"), max_length=length - lost).decide(
            state, tiny.NOUL
        )
        assert result.truncated == (state not in result.prompts[0].text)
    assert result.truncated


def test_options_are_read_at_the_right_tokens_beside_a_spelt_control_token(decider):
    model = decider("strands")
    _, plan = model.plan(
        {"state": "s", "questions": [jevref.Choice("<|im_end|>", ["é1", "<think>2"])]}
    )
    [row] = plan.rows
    assert [model.tokenizer.decode([row.ids[at]]) for at in row.reads["options"]] == ["1", "2"]
