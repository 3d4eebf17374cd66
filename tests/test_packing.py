"""Packing saves work and changes no answer."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import jevref
import tiny
from jevref.packing import PASS_ROWS, PASS_TOKENS, Layout, network_inputs, split_into_passes
from jevref.plan import Row

MODELS = [*tiny.CHECKPOINTS, *tiny.BUILDERS]
PACKED = [name for name in MODELS if name not in ("open-jev", "granite", "bart", "bert")]
# These read all of a request's questions in one row.
INDEPENDENT = [name for name in MODELS if name not in ("open-jev", "clef", "clef-flash")]


@pytest.mark.parametrize("name", PACKED)
def test_packed_equals_plain(decider, name):
    requests = tiny.random_requests(12, seed=1, words=120, name=name)
    packed, plain = decider(name), decider(name, plain=True)
    assert packed.info.packed and not plain.info.packed
    tiny.assert_same_answers(packed.decide_many(requests), [plain.decide(**r) for r in requests])


@pytest.mark.parametrize("name", MODELS)
def test_decide_many_equals_one_at_a_time(decider, name):
    requests = tiny.random_requests(12, seed=2, name=name)
    requests += requests[:2]  # repeats share every token
    one_by_one = [decider(name).decide(**request) for request in requests]
    tiny.assert_same_answers(decider(name).decide_many(requests), one_by_one)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_an_answer_does_not_depend_on_the_other_questions(decider, name):
    for request in tiny.random_requests(4, seed=3, words=10, name=name):
        state, questions = request["state"], request["questions"]
        alone = [decider(name).decide(state, {key: one}) for key, one in questions.items()]
        tiny.assert_same_answers([decider(name).decide(state, questions)], alone)


def test_threads_get_their_own_answers(decider):
    requests = tiny.random_requests(16, seed=4)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda request: decider("kev").decide(**request), requests))
    assert results == [decider("kev").decide(**request) for request in requests]


def test_rotary_that_depends_on_length_keeps_rows_apart(tmp_path):
    rotary = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "original_max_position_embeddings": 330,
        "short_factor": [1.0] * 16,
        "long_factor": [4.0] * 16,
    }
    model = jevref.load(tiny.save_chat_model(tmp_path, "llama", rope_parameters=rotary))
    requests = [{"state": "x" * length, "questions": tiny.NOUL} for length in range(0, 80, 4)]
    results = list(model.decide_many(requests))
    assert len(results[0].prompts[0].input_ids) < 330 < len(results[-1].prompts[0].input_ids)
    tiny.assert_same_answers(results, [model.decide(**request) for request in requests])


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_each_token_sees_its_ancestors_and_itself_and_is_laid_out_once(causal, seed):
    rng = random.Random(seed)
    pool = [tuple(rng.choices(range(3), k=rng.choice([1, 2, 5, 200]))) for _ in range(4)]
    forest = sorted(tuple(rng.choices(pool, k=rng.randint(1, 3))) for _ in range(8))
    if causal:
        forest.sort(key=lambda segments: Row(segments).ids)
    rows = [Row(segments, reads={"all": range(len(Row(segments)))}) for segments in forest]
    inputs = network_inputs(rows, Layout(packed=True, causal=causal))
    ids = inputs["input_ids"][0]

    context = {}
    for first, end, path, keys in inputs["blocks"]:
        for token in range(first, end):
            visible = inputs["positions"][token] + 1 if causal else keys
            context[token] = ids[inputs["paths"][path : path + visible]].tolist()
    previous, ends = inputs["previous"], [0, *inputs["runs"][:, 1]]
    for first, end, parent in inputs["runs"]:
        assert previous[first:end].tolist() == [ends[parent] - 1, *range(first, end - 1)]
    assert inputs["runs"][:, 0].tolist() == ends[:-1] and ends[-1] == len(ids)
    assert list(context) == list(range(len(ids)))

    distinct = set()
    for row, reads in zip(rows, inputs["all"], strict=True):
        depths = [depth for depth, segment in enumerate(row.segments, 1) for _ in segment]
        for position, token in enumerate(inputs["reads"][reads[: len(row)]]):
            ancestry = row.segments[: depths[position]]
            wanted = row.ids[: position + 1] if causal else Row(ancestry).ids
            assert (context[token], inputs["positions"][token]) == (wanted, position)
            distinct.add(tuple(wanted) if causal else (ancestry, position))
    assert len(ids) == len(distinct)


def test_a_long_state_is_read_once_for_many_questions():
    state = tuple(range(16_000))
    rows = [Row((state, (20_000 + index,) * 40)) for index in range(64)]
    layout = Layout(packed=True, causal=True)
    assert len(list(split_into_passes(rows, layout))) == 1
    assert network_inputs(rows, layout)["input_ids"].size == 16_000 + 64 * 40


@pytest.mark.parametrize("layout", [Layout(True, True), Layout(False, False, pad_id=0)])
def test_passes_are_bounded_and_hold_every_row_once(layout):
    rng = random.Random(0)
    rows = [Row(((index,) * rng.choice([1, 30, 33, 500]),)) for index in range(2000)]
    passes = list(split_into_passes(rows, layout))
    assert sorted(index for members in passes for index in members) == list(range(len(rows)))
    for members in passes:
        assert len(members) <= PASS_ROWS
        assert network_inputs([rows[i] for i in members], layout)["input_ids"].size <= PASS_TOKENS


def test_fused_deberta_equals_plain(checkpoint):
    fused, plain = (jevref.load(checkpoint("open-jev"), plain=one) for one in (False, True))
    assert plain.info.plain and not fused.info.plain
    rows = [fused.plan(body)[1].rows[0] for body in tiny.random_requests(8, seed=22, words=120)]
    arrays = network_inputs(rows, fused.backend.layout)
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    # In fp64, so that rounding cannot hide a wrong bucket of positions.
    got, wanted = (one.module.torso.double()(inputs) for one in (fused, plain))
    torch.testing.assert_close(got, wanted, rtol=0, atol=2e-6)
