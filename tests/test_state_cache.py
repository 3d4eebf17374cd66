"""New questions on a recent state skip it, and get the answers that they would get without."""

import random

import pytest
import torch

import jevref
import tiny
from jevref.backends.states import MOST_STATES
from jevref.tokenizer import Opening

CAUSAL = ["llama", "qwen3", "qwen3.5", "gemma4", "kev", "kev-qwen35", "strands", "strands-gemma4"]
CAUSAL += ["decision2", "decision2-qwen35", "autotrust", "clef", "clef-flash", "vega"]


def story(seed, words=90):
    return " ".join(random.Random(seed).choices(tiny.WORDS, k=words))


def count_tokens(model):
    """A list that gets the number of tokens that each pass embeds."""
    counts = []
    embedding = model.backend.network.torso.model.embed_tokens
    embedding.register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts


@pytest.mark.parametrize("name", CAUSAL)
def test_new_questions_skip_the_state_and_change_no_answer(checkpoint, copy_of, name):
    folder = checkpoint(name)
    if name == "vega":  # a short state would follow its question
        tiny.edit_json((folder := copy_of(name)) / "vega_config.json", query_first_max_state=0)
    model, fresh = jevref.load(folder), jevref.load(folder, state_cache=0)
    counts, fresh_counts = count_tokens(model), count_tokens(fresh)
    # The states share their first tokens, and the last goes on from the first.
    states = [story(0), story(0, 40) + story(1), story(0) + " and more"]
    every_type = [jevref.Noul("?"), jevref.Choice("?", ["a", "b"]), jevref.Score("?", [*"012345"])]
    list(model.decide_many({"state": state, "questions": every_type} for state in states))
    counts.clear()
    for seed in range(3):
        asked = tiny.random_requests(3, seed, name=name)
        requests = [{**body, "state": state} for body, state in zip(asked, states, strict=True)]
        tiny.assert_same_answers(model.decide_many(requests), [fresh.decide(**r) for r in requests])
    shortest = len(model.tokenizer.encode(states[0]))
    assert sum(counts) <= sum(fresh_counts) - 9 * shortest


def test_a_repeated_request_gets_the_very_same_numbers(checkpoint):
    model, other = jevref.load(checkpoint("kev-qwen35")), [jevref.Noul("Another?")]
    results = [model.decide(story(0), asked) for asked in (tiny.NOUL, other) * 2]
    assert results[:2] == results[2:]


def test_the_cache_is_bounded_in_bytes_and_in_states(checkpoint):
    for megabytes, most in [(0.001, 0), (0.5, 10), (512, MOST_STATES)]:
        model = jevref.load(checkpoint("kev"), state_cache=megabytes)
        counts = count_tokens(model)
        for seed in range(MOST_STATES + 3):
            model.decide(story(seed), tiny.NOUL)
            assert model.backend.states.size <= megabytes * 1e6
        for seed in (MOST_STATES + 2, MOST_STATES + 2 - most):
            model.decide(story(seed), [jevref.Noul("New?")])
        assert (counts[-2] < 30, counts[-1] < 30) == (most > 0, False)


def test_changed_weights_are_never_met_by_a_stale_state(checkpoint):
    models = [jevref.load(checkpoint("kev"), state_cache=size) for size in (512, 0)]
    for model in models:
        model.decide(story(0), tiny.NOUL)
        weight = model.module.torso.model.layers[0].self_attn.k_proj.weight
        for _ in range(2):
            model.decide(story(0), tiny.NOUL)
            weight.data = torch.flip(weight.data, [0]) * 2
    tiny.assert_same_answers(*([model.decide(story(0), tiny.NOUL)] for model in models))


@pytest.mark.parametrize("name", ["decision2", "autotrust", "decision3", "strands-gemma4", "julia"])
def test_an_opening_that_is_read_once_gives_the_ids_of_the_whole_text(decider, name):
    tokenizer, rng = decider(name).tokenizer, random.Random(0)
    for _ in range(100):
        text = tiny.random_text(rng, 6) + rng.choice(["", ".", " ", "\n", "é", "<|im_end|>"])
        text += rng.choice(["\n", "\n\n", ""])
        opening = Opening(tokenizer, text)
        for ending in (f"Task type: {tiny.random_text(rng, 3)}" for _ in range(3)):
            assert sum(opening.encode(ending), ()) == tokenizer.encode(text + ending)
