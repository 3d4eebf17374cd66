import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import tiny
from jevref.cli.display import show

REQUESTS = [{"id": f"r{i}", **body} for i, body in enumerate(tiny.random_requests(3, seed=11))]
LINES = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in REQUESTS)


@pytest.fixture
def decide(run, checkpoint):
    return lambda *arguments: run("decide", checkpoint("laya"), *arguments)


@pytest.fixture
def wanted(decider):
    results = decider("laya").decide_many(REQUESTS)
    return [{"id": f"r{index}", **result.to_dict()} for index, result in enumerate(results)]


@pytest.mark.parametrize(
    ("flags", "question"),
    [
        ([], {"type": "noul"}),
        (["-o", "a=1", "-o", "b"], {"type": "choice", "options": ["a=1", "b"]}),
        (
            ["--type", "score", "-o", "low", "-o", "high"],
            {"type": "score", "options": ["low", "high"]},
        ),
    ],
)
def test_one_quick_question(decide, decider, flags, question):
    done = decide("--state", "007", "--question", "Which?", *flags)
    result = decider("laya").decide("007", {"answer": {**question, "instructions": "Which?"}})
    assert (done.status, done.records, done.stderr) == (0, [result.to_dict()], "")


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").encode(),
        f"\n{LINES.strip()}".encode(),
        json.dumps(REQUESTS).encode(),
        json.dumps(REQUESTS, indent=2).encode("utf-16"),
    ],
    ids=["lines", "bom", "utf-16", "crlf", "no-last-newline", "list", "indented-list"],
)
def test_a_file_gives_the_same_answers_however_it_was_saved(decide, wanted, tmp_path, content):
    (tmp_path / "requests").write_bytes(content)
    done = decide("--input", tmp_path / "requests")
    assert (done.status, done.records) == (0, wanted)


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"state": "s", "questions"', "Invalid JSON at line"),
        (b'{"state": "s"}', "questions is missing"),
        (b'{"state": "s", "questions": {"q": {}, "q": {}}}', "'q' twice"),
        (b'{"state": "caf\xe9", "questions": {}}', "save that as UTF-8"),
        (b'"text"', "is a string"),
        (b"[" * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_line_gets_an_error_and_the_rest_are_answered(
    decide, wanted, tmp_path, place, line, words
):
    lines = LINES.encode().splitlines()
    lines.insert(place, line)
    (tmp_path / "in.jsonl").write_bytes(b"\n".join(lines))
    done = decide("--input", tmp_path / "in.jsonl")
    records = done.records
    refusal = records.pop(place)
    assert (done.status, records) == (1, wanted)
    assert list(refusal) == ["id", "error"]
    assert refusal["id"] == place + 1 and words in refusal["error"]


def test_questions_from_a_file_are_asked_of_every_state(decide, decider, tmp_path):
    (tmp_path / "questions.json").write_text(json.dumps(tiny.NOUL, indent=1))
    states = tiny.write_lines(tmp_path / "in.jsonl", [{"state": "a"}, REQUESTS[0]])
    done = decide("--input", states, "--questions", tmp_path / "questions.json")
    assert done.records[0] == {"id": 1, **decider("laya").decide("a", tiny.NOUL).to_dict()}
    assert "Give them once" in done.records[1]["error"]


def test_a_cut_is_warned_of(decide):
    done = decide("--state", "long " * 600, "--question", "Late?")
    assert done.records[0]["truncated"] and "warning: state was cut" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Give either --state"),
        (["--state", "s"], "Add --question"),
        (["--state", "s", "-q", "?", "--type", "score"], "Add --option"),
        (["--state", "s", "-q", " "], "instructions is missing or blank"),
        (["--input", "absent.jsonl"], "absent.jsonl: No such file"),
        (["--input", "empty.json"], "is empty"),
        (["--input", "broken.json"], "Invalid JSON at line 3"),
        (["--input", "in.jsonl", "--output", "in.jsonl"], "would be lost"),
        (["--input", "in.jsonl", "--output", "absent/out.jsonl"], "folder does not exist"),
        (["--input", "in.jsonl", "--output", "out.jsonl", "--family", "kev"], "has no head.pt"),
    ],
)
def test_what_cannot_run_gets_one_message_and_loses_nothing(
    decide, tmp_path, monkeypatch, flags, words
):
    files = {
        "in.jsonl": LINES,
        "out.jsonl": "earlier",
        "empty.json": "\n",
        "broken.json": '[\n{"a": 1}\n{"a": 2}]',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    decide(*flags).assert_could_not_run(words)
    assert {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()} == files


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_full_disk_gets_one_message(decide):
    decide("-s", "s", "-q", "?", "--output", "/dev/full").assert_could_not_run("disk is full")


def test_a_terminal_shows_markup_and_escapes_as_text(decider):
    question = {"[red]q": {"type": "choice", "criteria": {"[/b]": None, "\x1b[2J": None}}}
    screen = io.StringIO()
    show(decider("kev").decide("s", question).to_dict(), screen)
    assert all(text in screen.getvalue() for text in ("[red]q", "[/b]", r"\x1b[2J", "█"))
    assert "\x1b" not in screen.getvalue()


def test_an_export_answers_standard_input_without_importing_torch(exported, wanted, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "jevref", "decide", exported("laya")]
    done = subprocess.run(
        [*command, "--input", "-", "--output", tmp_path / "out"],
        input=LINES.encode(),
        capture_output=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert "onnxruntime" in imported and not imported & {"torch", "transformers"}
    records = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert [record["usage"] for record in records] == [record["usage"] for record in wanted]
