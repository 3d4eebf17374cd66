from itertools import islice

import pytest

import tiny
from jevref.bench.workloads import Workload


def test_each_graph_gets_a_record_for_each_workload(run, exported):
    flags = (
        "--precision",
        "fp32,int8",
        "--questions",
        "1,3",
        "--state-tokens",
        "20",
        "--seconds",
        "0",
    )
    done = run("bench", exported("kev"), *flags)
    assert [(one["precision"], one["workload"]) for one in done.records] == [
        (precision, f"{asked}, 20 tokens")
        for precision in ("fp32", "int8")
        for asked in ("1 question", "3 questions")
    ]
    last = done.records[-1]
    assert last["questions_per_second"] == pytest.approx(3 * last["requests_per_second"])
    assert 0 < last["median_ms"] <= last["p95_ms"] and last["load_seconds"] > 0
    assert 20 < last["peak_megabytes"] < 300  # its own: this process holds torch, and more


def test_a_refused_workload_is_reported(run, exported, tmp_path):
    file = tiny.write_lines(tmp_path / "mine.jsonl", [{"state": "s", "questions": {}}])
    done = run("bench", exported("kev"), "--precision", "fp32", "--input", file)
    assert done.status == 1 and "questions" in done.records[0]["error"]


@pytest.mark.parametrize("flags", [["--questions", "0"], ["--state-tokens", "ten"]])
def test_bad_sizes(run, checkpoint, flags):
    run("bench", checkpoint("kev"), *flags).assert_could_not_run(f"{flags[0]} is")


def test_states_have_the_size_asked_for_and_never_repeat(decider):
    model, workloads = decider("kev"), [Workload(1, 300), Workload(3, 300)]
    states = [one["state"] for size in workloads for one in islice(size.requests(model), 50)]
    assert len(set(states)) == 100
    assert {len(model.tokenizer.encode(state)) for state in states} == {300}
