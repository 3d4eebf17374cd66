"""`jevref decide` on data sets."""

import csv
import io
import json
import os
import random
import sys
import time
import tracemalloc
from contextlib import suppress
from itertools import islice

import psutil
import pyarrow
import pyarrow.parquet
import pytest

import tiny
from jevref.data import score as scoring
from jevref.data.questions import read_questions
from jevref.data.rows import DataSet

STATES = ["007", "NA", 'Le café était "très" froid, hélas; déjà payé 5 €', "two\nlines", "1.10"]
NOTES = ["a", "", "crème brûlée", "0.50", "null"]
QUESTIONS = {
    "late": {"type": "noul", "instructions": "Is it late?"},
    "reply": {"type": "choice", "instructions": "Reply?", "options": ["no", "yes", "007"]},
}
YAML = """
late: {type: noul, instructions: "Is it late?"}
reply:
  type: choice
  instructions: Reply?
  options: [no, yes, 007]
"""


def delimited(header=("state", "note"), rows=None, **dialect):
    text = io.StringIO()
    rows = zip(STATES, NOTES, strict=True) if rows is None else rows
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def decide(run, checkpoint, tmp_path):
    (tmp_path / "questions.yaml").write_text(YAML)

    def score(name, content, *flags, questions=True):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        asked = ["--questions", tmp_path / "questions.yaml"] * questions
        return run("decide", checkpoint("laya"), "--input", tmp_path / name, *asked, *flags)

    return score


@pytest.fixture(scope="module")
def wanted(decider):
    requests = ({"state": state, "questions": QUESTIONS} for state in STATES)
    return [result.to_dict()["answers"] for result in decider("laya").decide_many(requests)]


SAVED = {
    "clean.csv": delimited(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "windows.csv": delimited(lineterminator="\r\n").encode("cp1252"),
    "semicolons.csv": delimited(delimiter=";"),
    "excel's hint.csv": "sep=;\n" + delimited(delimiter=";"),
    "unicode text.tsv": delimited(delimiter="\t").encode("utf-16"),
    "blank rows.csv": "\n" + delimited().replace("NA,", ",\n\nNA,") + ",\n\n",
    "title.csv": "Tickets by state, 2026\n\n" + delimited(),
    "CASE.CSV": delimited(header=(" State ", "note")),
    "lines.jsonl": "\n".join(
        json.dumps({"state": s, "note": n}) for s, n in zip(STATES, NOTES, strict=True)
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_gives_the_same_answers_however_it_was_saved(decide, wanted, name):
    done = decide(name, SAVED[name])
    assert done.status == 0, done.stderr
    assert [record["answers"] for record in done.records] == wanted
    assert [record["note"] for record in done.records] == NOTES


def test_parquet_keeps_its_columns_and_their_types(decide, wanted, tmp_path):
    table = pyarrow.table(
        {"text": STATES, "n": pyarrow.array(range(5), pyarrow.int8()), "tags": [["a"]] * 5}
    )
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet", row_group_size=2)
    decide("in.parquet", None, "--state-column", "text", "--output", tmp_path / "out.parquet")
    written = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert written.select(table.column_names) == table
    assert written["late"].to_pylist() == [one["late"]["noul"] for one in wanted]
    assert written["reply.p.no"].to_pylist() == [
        one["reply"]["probabilities"]["no"] for one in wanted
    ]


def test_a_row_may_be_one_question_or_a_whole_request(decide, decider):
    header = "state", "question", "options", "type"
    rows = [
        ("s", "Which?", "a | b", ""),
        ("s", "How?", '["low", "high"]', "Score"),
        ("s", "Late?", "", ""),
    ]
    questions = [
        {"type": "choice", "instructions": "Which?", "options": ["a", "b"]},
        {"type": "score", "instructions": "How?", "options": ["low", "high"]},
        {"type": "noul", "instructions": "Late?"},
    ]
    requests = [{"state": "s", "questions": {"answer": one}} for one in questions]
    wanted = [result.to_dict()["answers"] for result in decider("laya").decide_many(requests)]
    whole = delimited(
        ("state", "questions"), [("s", json.dumps(one["questions"])) for one in requests]
    )
    for content in (delimited(header, rows), whole):
        assert [
            one["answers"] for one in decide("a.csv", content, questions=False).records
        ] == wanted


def test_a_refused_row_keeps_its_place(decide, tmp_path):
    done = decide("a.csv", "state,note\na,1\n,2\nb,3,4\nc,5\n", "--output", tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert done.status == 1 and [row["note"] for row in rows] == ["1", "2", "3", "5"]
    assert [row["error"][:14] for row in rows] == ["", "state is empty", "The row has 3 ", ""]


def test_text_cannot_become_a_formula(decide, tmp_path):
    cells = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-3.5", "a;=1"]
    decide(
        "a.csv",
        delimited(("state", "=name"), [("s", one) for one in cells]),
        "--output",
        tmp_path / "out.csv",
    )
    written = [row["'=name"] for row in read_csv(tmp_path / "out.csv")]
    assert written == [f"'{one}" for one in cells[:6]] + cells[6:]


def test_no_column_of_the_input_is_overwritten(decide, wanted, tmp_path):
    decide("a.csv", "state,late,error\n007,yes,none\n", "--output", tmp_path / "out.csv")
    [row] = read_csv(tmp_path / "out.csv")
    assert (row["state"], row["late"], row["error"]) == ("007", "yes", "none")
    assert float(row["predicted_late"]) == pytest.approx(wanted[0]["late"]["noul"], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "text,note\na,b\n", "no column 'state'; it has 'text', 'note'"),
        ("a.csv", "state,State\na,b\n", "2 columns named 'state'"),
        ("a.csv", 'state,note\na,b\n"open,c\nd,e\n', "from line 3"),
        ("a.csv", "state\n", "has no rows"),
        ("a.csv", "", "is empty"),
        ("a.xlsx", "PK", "Save its sheet as CSV"),
        ("a.parquet", "PAR1", "as Parquet"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(decide, tmp_path, name, content, words):
    decide(name, content, "--output", tmp_path / "out.csv").assert_could_not_run(words)
    assert not (tmp_path / "out.csv").exists()


def test_yaml_keeps_words_as_they_are_written(tmp_path):
    (tmp_path / "q.yaml").write_text("q: {type: choice, criteria: {no: 1.10, on: , null: 0x1}}")
    assert read_questions(tmp_path / "q.yaml")["q"]["criteria"] == {
        "no": "1.10",
        "on": None,
        "null": "0x1",
    }


def interrupt_after(count, monkeypatch):
    score_rows, seen = scoring.score_rows, []

    def interrupted(decider, rows):
        for scored in islice(score_rows(decider, rows), count):
            seen.append(scored.id)
            yield scored
        if len(seen) == count:
            raise KeyboardInterrupt

    monkeypatch.setattr(scoring, "score_rows", interrupted)
    return seen


def test_a_job_that_is_cut_off_anywhere_resumes_with_no_row_lost_or_doubled(
    decide, tmp_path, monkeypatch
):
    rng, output = random.Random(9), tmp_path / "out.csv"
    content, journal = (
        delimited(["state"], [[f"state {n}"] for n in range(40)]),
        tmp_path / "out.csv.partial",
    )
    decide("a.csv", content, "--output", tmp_path / "whole.csv")
    answered = []
    while not output.exists():
        with monkeypatch.context() as patch:
            seen = interrupt_after(rng.randint(5, 12), patch)
            decide("a.csv", None, "--output", output)
        answered += seen
        if journal.exists():  # as a crash leaves it
            os.truncate(journal, journal.stat().st_size - rng.randint(0, 30))
    assert 40 <= len(answered) < 50 and not journal.exists()
    for got, whole in zip(read_csv(output), read_csv(tmp_path / "whole.csv"), strict=True):
        assert got["state"] == whole["state"]
        assert float(got["late"]) == pytest.approx(float(whole["late"]), abs=1e-5)


def test_old_answers_are_not_kept_for_changed_rows_or_options(decide, tmp_path, monkeypatch):
    flags = "--output", tmp_path / "out.csv"
    with monkeypatch.context() as patch:
        interrupt_after(3, patch)
        decide("a.csv", "state\na\nb\nc\nd\n", *flags)
    decide("a.csv", None, *flags, "--temperature", "2").assert_could_not_run("other options")
    seen = interrupt_after(9, monkeypatch)
    decide("a.csv", "state\na\nB\nc\nd\n", *flags)
    assert seen == [2, 3, 4] and [row["state"] for row in read_csv(flags[1])] == list("aBcd")


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_memory_does_not_grow_with_the_rows(exported, tmp_path, suffix):
    def peak(rows):
        (tmp_path / "a.csv").write_text(delimited(("state", "note"), [("s", "n" * 5000)] * rows))
        tracemalloc.start()
        scoring.score(
            exported("laya"), DataSet(tmp_path / "a.csv", tiny.NOUL), tmp_path / f"b.{suffix}"
        )
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return held

    peak(1)
    assert peak(3000) < 1.2 * peak(300)


def listening_addresses(process):
    with suppress(psutil.NoSuchProcess):
        for one in [process, *process.children(recursive=True)]:
            yield from (c.laddr.ip for c in one.net_connections() if c.status == psutil.CONN_LISTEN)


def test_ray_gives_the_same_rows_and_listens_on_loopback_alone(run, exported, tmp_path):
    requests = [*tiny.random_requests(600, seed=4, words=4), {"state": "no questions"}]
    arguments = ["decide", exported("kev"), "--input", tiny.write_lines(tmp_path / "a", requests)]
    flags, addresses = ["--ray-workers", "2", "--output", tmp_path / "b"], set()
    env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with psutil.Popen([sys.executable, "-m", "jevref", *arguments, *flags], env=env) as process:
        while process.poll() is None:
            addresses.update(ip.removeprefix("::ffff:") for ip in listening_addresses(process))
            time.sleep(0.3)
    assert (process.returncode, addresses) == (1, {"127.0.0.1"})
    for line, wanted in zip(
        (tmp_path / "b").read_text().splitlines(), run(*arguments).records, strict=True
    ):
        got = json.loads(line)
        for name, answer in wanted.pop("answers", {}).items():
            assert got["answers"][name]["probabilities"] == pytest.approx(
                answer["probabilities"], abs=1e-5
            )
        assert {key: got[key] for key in wanted} == wanted
