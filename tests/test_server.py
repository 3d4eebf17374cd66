"""The server over real sockets: the protocol, its clients, its limits and its guards."""

import gzip
import json
import logging
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import typesafe_sdk

import tiny
from jevref.server.batcher import Batcher
from jevref.server.bodies import zstd
from serving import ROUTE, Held, serve_command, serving, wait_until

ASK = {"state": "The parcel is late.", "questions": tiny.NOUL}
KEY = "a-key-for-tests"


@pytest.fixture(scope="module")
def client(decider):
    models = {"kev": decider("kev"), "laya": decider("laya")}
    with serving(models, max_body_bytes=100_000, max_questions=8, max_tokens=3000) as client:
        yield client


@pytest.fixture(scope="module")
def keyed(decider):
    with serving({"kev": decider("kev")}, KEY) as client:
        yield client


@pytest.fixture
def tickets(monkeypatch):
    """Those that reach a model's queue."""
    seen, submit = [], Batcher.submit
    monkeypatch.setattr(Batcher, "submit", lambda *given: seen.append(submit(*given)) or seen[-1])
    return seen


def message(response):
    detail = response.json()["detail"]
    return detail[0]["msg"] if response.status_code == 422 else detail["message"]


def flat(content):
    return [p for answer in content["answers"].values() for p in answer["probabilities"].values()]


def ask(client, state, **options):
    return client.post(ROUTE, json=ASK | {"state": state}, **options)


@pytest.mark.parametrize(
    ("asked", "served"), [(None, "kev"), ("jev-latest", "kev"), ("jev-1.13", "kev"), ("laya",) * 2]
)
def test_it_answers_as_the_library_does(client, decider, asked, served):
    response = client.post(ROUTE, json=ASK | {"model": asked})
    assert response.json() == decider(served).decide(**ASK).to_dict() | {"model": served}
    assert response.headers["x-typesafe-request-id"].startswith("req_")
    steps = [one.split(";dur=")[0] for one in response.headers["server-timing"].split(", ")]
    assert steps == ["queue", "plan", "model", "answer"]


def test_the_routes_that_describe_it(client):
    names = [model["name"] for model in client.get("/v1/models").json()["models"]]
    assert names == ["kev", "laya", "jev-latest"]
    assert client.get("/v1/limits", params={"model": "laya"}).json()["max_questions"] == 8
    assert client.get("/health").json() == {"status": "ok"}
    operation = client.get("/openapi.json").json()["paths"][ROUTE]["post"]
    assert "questions" in json.dumps(operation["requestBody"])
    assert "must not end in /v1" in message(client.post(f"/v1{ROUTE}"))
    assert client.get(ROUTE).status_code == 405


def test_a_cut_state_shows(client):
    content = client.post(ROUTE, json=ASK | {"model": "laya", "state": "late " * 900}).json()
    assert content["truncated"] and "state" in content["cuts"][0]


def test_jevcompat_finds_every_must_met(keyed, tmp_path):
    command = [Path(sys.executable).with_name("jevcompat"), "test", str(keyed.base_url)]
    done = subprocess.run([*command, "--key", KEY], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("words", [3, 300], ids=["plain", "zstd"])
def test_the_official_sdk(keyed, decider, words):
    state, questions = (
        "late " * words,
        {
            "late": typesafe_sdk.Noul(instructions="Is it late?"),
            "team": typesafe_sdk.Choice(instructions="Whose?", criteria={"a": "post", "b": None}),
            "mood": typesafe_sdk.Score(instructions="How bad?", criteria=["fine", "bad"]),
        },
    )
    with typesafe_sdk.TypeSafeClient(
        api_key=KEY, base_url=str(keyed.base_url), compression="zstd"
    ) as sdk:
        answers = sdk.system_one(state, questions).answers
        assert sdk.models.list().models[0].name == "kev"
        with pytest.raises(typesafe_sdk.TypeSafeNotFoundError, match="Use one of: kev"):
            sdk.system_one(state, questions, model="other")
        with pytest.raises(typesafe_sdk.TypeSafeUnprocessableEntityError, match="300 options"):
            sdk.system_one(
                state,
                {
                    "q": {
                        "type": "choice",
                        "instructions": "?",
                        "criteria": dict.fromkeys(map(str, range(300))),
                    }
                },
            )
    wire = {name: one.model_dump(exclude_none=True) for name, one in questions.items()}
    wire["team"]["criteria"] = {"a": "post", "b": None}
    wanted = decider("kev").decide(state, wire).answers
    assert answers["late"].noul == pytest.approx(wanted["late"].noul, abs=1e-5)
    assert answers["team"].probabilities == pytest.approx(wanted["team"].probabilities, abs=1e-5)
    assert answers["mood"].score == pytest.approx(wanted["mood"].score, abs=1e-5)


@pytest.mark.parametrize(
    ("content", "headers", "status", "words"),
    [
        (b"{", {}, 422, "JSON"),
        (b"", {}, 422, "JSON"),
        (b"[]", {}, 422, "Send an object"),
        (b'{"state": "\xff", "questions": {"q": {"type": "noul"}}}', {}, 422, "state"),
        (b"[" * 50_000, {}, 422, "nest"),
        (json.dumps(ASK | {"model": 3}), {}, 422, "model"),
        (json.dumps(ASK | {"model": "gpt"}), {}, 404, "kev, laya"),
        (json.dumps(ASK | {"images": ["a.png"]}), {}, 422, "text only"),
        (json.dumps(ASK | {"questions": [tiny.NOUL["q"]] * 9}), {}, 422, "limit is 8"),
        (json.dumps(ASK | {"state": "靴" * 3000}), {}, 422, "3,000"),
        (b" " * 100_001, {}, 413, "100,000"),
        (iter([b" " * 60_000] * 2), {}, 413, "100,000"),
        (zstd.compress(b" " * 10**7), {"Content-Encoding": "zstd"}, 413, "100,000"),
        (gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"}, 413, "100,000"),
        (b"{}", {"Content-Encoding": "zstd"}, 400, "not valid zstd"),
        (b"{}", {"Content-Encoding": "br"}, 415, "zstd, gzip or none"),
        (b"{}", {"Content-Type": "multipart/form-data"}, 400, "multipart"),
        (b"{}", {"Content-Type": "multipart/form-data; boundary=x"}, 400, "multipart"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(client, content, headers, status, words):
    response = client.post(ROUTE, content=content, headers=headers)
    assert response.status_code == status and words in message(response), response.text
    assert "x-typesafe-request-id" in response.headers


def test_no_change_to_a_request_gets_a_5xx(client):
    rng = random.Random(8)
    odd = [None, True, -1, 1e308, "", "\ud800", "\x00", [], {}, [[]], {"": {}}, "data:image/png"]

    def changed(value):
        if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
            return rng.choice(odd)
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = changed(value[place])
        return value

    statuses = set()
    for request in tiny.random_requests(300, seed=8, words=3):
        request |= {"model": rng.choice(["kev", "laya"]), "images": [], "assets": {}}
        statuses.add(client.post(ROUTE, content=json.dumps(changed(request))).status_code)
    assert {200, 422} <= statuses <= {200, 404, 422}


def test_the_key_is_asked_for_and_never_logged(keyed, caplog):
    caplog.set_level(logging.DEBUG, "jevref")
    keys = [{}, *({"Authorization": f"Bearer {key}"} for key in (KEY[:-1], KEY))]
    assert [ask(keyed, "private", headers=one).status_code for one in keys] == [403, 401, 200]
    assert [keyed.get(path).status_code for path in ("/v1/models", "/health")] == [403, 200]
    wait_until(lambda: " 200 " in caplog.text)
    assert KEY[:-1] not in caplog.text and "private" not in caplog.text


@pytest.mark.parametrize("header", [{"Host": "a.example"}, {"Origin": "https://a.example"}])
def test_without_a_key_no_other_sites_page_can_call_it(client, header):
    assert ask(client, "x", headers=header).status_code == 403


def test_waiting_requests_share_a_run_and_a_bad_one_fails_alone(decider, tickets, caplog):
    held, states = Held(decider("kev")), ["first", "second", "boom", "\ud800", "last"]
    with serving({"kev": held.decider}) as client, ThreadPoolExecutor(5) as pool:
        pending = []
        for state in states:
            pending.append(
                pool.submit(client.post, ROUTE, content=json.dumps(ASK | {"state": state}))
            )
            wait_until(lambda: held.runs and len(tickets) == len(pending))
        held.release.set()
        responses = [one.result() for one in pending]
    assert held.runs[:2] == [["first"], ["second", "boom", "last"]]
    assert [one.status_code for one in responses] == [200, 200, 500, 422, 200]
    assert flat(responses[4].json()) == pytest.approx(
        flat(decider("kev").decide("last", tiny.NOUL).to_dict()), abs=1e-5
    )
    assert "RuntimeError" in caplog.text and "RuntimeError: boom" not in caplog.text


def test_too_many_in_flight_and_a_passed_deadline(decider):
    held = Held(decider("kev"))
    with (
        serving({"kev": held.decider}, max_in_flight=1, deadline=1.5) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        slow = pool.submit(ask, client, "slow")
        wait_until(lambda: held.runs)
        busy = ask(client, "one more")
        assert (busy.status_code, busy.headers["retry-after"]) == (529, "1")
        assert slow.result().status_code == 504
        held.release.set()
        assert ask(client, "later").status_code == 200


def test_work_for_a_client_that_has_left_is_dropped(decider, tickets):
    held = Held(decider("kev"))
    with serving({"kev": held.decider}) as client:
        for state in ("running", "waiting"):
            with pytest.raises(httpx.ReadTimeout):
                ask(client, state, timeout=0.5)
        wait_until(lambda: [ticket.abandoned for ticket in tickets] == [True, True])
        held.release.set()
        assert ask(client, "stays").status_code == 200
    assert held.runs == [["running"], ["stays"]] and tickets[0].job.outputs == []


def test_32_clients_each_get_their_own_answers(decider):
    requests = tiny.random_requests(256, seed=32, words=12)
    with serving({"kev": decider("kev")}) as client, ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(lambda body: client.post(ROUTE, json=body), requests))
    for response, wanted in zip(responses, decider("kev").decide_many(requests), strict=True):
        assert flat(response.json()) == pytest.approx(flat(wanted.to_dict()), abs=2e-5)


def test_the_command_applies_a_calibration_and_drains_on_sigterm(exported, tmp_path):
    (tmp_path / "t.json").write_text('{"per_kind": {"noul": 1e6}}')
    arguments = exported("kev"), "--precision", "fp32,int8", "--calibration", tmp_path / "t.json"
    with serve_command(*arguments, env=os.environ | {"JEVREF_API_KEY": KEY}) as (process, client):
        client.headers["Authorization"] = f"Bearer {KEY}"
        names = [model["name"] for model in client.get("/v1/models").json()["models"]]
        assert names == ["kev-export", "kev-export:int8", "jev-latest"]

        def interrupted():
            yield b" "
            client.get("/health")  # by its answer, the server has begun on the body
            process.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            yield json.dumps(ASK).encode()

        answer = client.post(ROUTE, content=interrupted()).json()["answers"]["q"]
        assert answer["noul"] == pytest.approx(0.5, abs=1e-4)
        assert process.wait(30) == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "0.0.0.0"], "needs an API key"),
        (["--api-key", "two words"], "without spaces"),
        (["--deadline", "0"], "deadline is 0"),
    ],
)
def test_the_command_refuses_to_start(run, tmp_path, flags, words):
    run("serve", tmp_path, *flags).assert_could_not_run(words)


def test_a_port_that_is_taken(run, checkpoint, client):
    run("serve", checkpoint("kev"), "--port", client.base_url.port).assert_could_not_run("listen")
