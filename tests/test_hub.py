"""Loading by hub id, from a stand-in for the hub on the loopback address."""

import errno
import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants

import jevref
import tiny

COMMIT, OLDER = "a" * 40, "b" * 40
REQUESTS = tiny.random_requests(2, seed=10)


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        self.server.seen.append(path)
        found = re.fullmatch(r"(?:/api/models)?/(\w+/[\w.-]+)(?:/(\w+)/(\w+)/?(.*))?", path)
        repository, action, revision, file = found.groups() if found else [None] * 4
        commit = COMMIT if revision in (None, "main") else revision
        if not (folder := self.server.repositories.get((repository, commit))):
            known = any(name == repository for name, _ in self.server.repositories)
            return self.reply(
                b"", 404, {"X-Error-Code": "RevisionNotFound" if known else "RepoNotFound"}
            )
        if action == "resolve":
            content = (folder / file).read_bytes()
            etag = hashlib.sha1(content).hexdigest()
            return self.reply(content, 200, {"X-Repo-Commit": commit, "ETag": etag})
        listing = [
            {
                "type": "file",
                "path": p.relative_to(folder).as_posix(),
                "size": p.stat().st_size,
                "oid": hashlib.sha1(p.read_bytes()).hexdigest(),
            }
            for p in folder.rglob("*")
            if p.is_file()
        ]
        body = listing if action == "tree" else {"id": repository, "sha": commit}
        return self.reply(json.dumps(body).encode(), 200, {})

    do_HEAD = do_GET

    def reply(self, content, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.seen, server.repositories = [], {}
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    files = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_base_is_fetched_from_its_own_repository_at_its_pinned_revision(
    hub, checkpoint, decider, tmp_path
):
    folder = tiny.copy_folder(checkpoint("kev"), tmp_path)
    base = shutil.move(folder / "base", tmp_path / "base")
    head = torch.load(folder / "head.pt") | {"base": "maker/base", "base_revision": OLDER}
    torch.save(head, folder / "head.pt")
    hub.repositories = {("maker/kev", COMMIT): folder, ("maker/base", OLDER): base}
    model = jevref.load("maker/kev")
    assert model.info.revision == COMMIT
    tiny.assert_same_answers(model.decide_many(REQUESTS), decider("kev").decide_many(REQUESTS))

    hub.seen.clear()
    jevref.load(f"maker/kev@{COMMIT}")
    assert hub.seen == []


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_every_family_loads_by_hub_id_and_a_second_time_without_the_network(
    hub, checkpoint, decider, name
):
    hub.repositories = {("maker/model", COMMIT): checkpoint(name)}
    requests = tiny.random_requests(1, seed=10, name=name)
    model = jevref.load("maker/model", revision=COMMIT)
    tiny.assert_same_answers(model.decide_many(requests), decider(name).decide_many(requests))
    hub.seen.clear()
    jevref.load("maker/model", revision=COMMIT)
    assert hub.seen == []


@pytest.mark.parametrize("revision", [OLDER, None])
def test_strands_takes_its_bases_revision_from_its_provenance(hub, copy_of, tmp_path, revision):
    folder = copy_of("strands")
    hub.repositories = {
        ("maker/base", revision or COMMIT): (folder / "base").rename(tmp_path / "base")
    }
    tiny.edit_json(folder / "strands_decider_config.json", base_model="maker/base")
    tiny.edit_json(
        folder / "provenance.json", base_model="maker/base", base_model_revision=revision
    )
    jevref.load(folder)
    hub.seen.clear()
    jevref.load(folder)  # a base that is not pinned stays where it was
    assert hub.seen == []


def test_only_the_files_that_are_needed_are_fetched(hub, checkpoint, tmp_path):
    repository = tmp_path / "repository"
    for name in ("english", "multilingual"):
        shutil.copytree(checkpoint("laya"), repository / name)
    (repository / "english" / "optimizer.bin").write_bytes(b"large")
    hub.repositories = {("maker/laya", COMMIT): repository}
    assert jevref.load("maker/laya", subfolder="english").info.family == "laya"
    assert not [path for path in hub.seen if "multilingual" in path or "optimizer" in path]


def test_an_export_runs_from_the_hubs_cache_of_symlinks(hub, exported, decider):
    hub.repositories = {("maker/onnx", COMMIT): exported("kev")}
    model = jevref.load("maker/onnx")
    tiny.assert_same_answers(model.decide_many(REQUESTS), decider("kev").decide_many(REQUESTS))
    assert not [path for path in hub.seen if "int8" in path]


def test_a_cached_model_loads_when_the_hub_is_out_of_reach(hub, checkpoint):
    hub.repositories = {("maker/chat", COMMIT): checkpoint("llama")}
    jevref.load("maker/chat")
    hub.shutdown()
    hub.server_close()
    assert jevref.load("maker/chat").info.revision == COMMIT
    with pytest.raises(jevref.CheckpointError, match="cannot be fetched from the hub"):
        jevref.load("maker/other")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("maker/absent", "neither a folder nor a repository"),
        ("maker/chat@v9", "no such revision"),
        ("./absent/folder", "is not a folder, a hub id"),
    ],
)
def test_an_unknown_name_gets_a_remedy(hub, checkpoint, name, words):
    hub.repositories = {("maker/chat", COMMIT): checkpoint("llama")}
    with pytest.raises(jevref.CheckpointError, match=words):
        jevref.load(name)


def test_a_full_disk_during_a_download_is_named(hub, checkpoint, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    hub.repositories = {("maker/chat", COMMIT): checkpoint("llama")}
    monkeypatch.setattr(huggingface_hub.file_download, "http_get", full)
    with pytest.raises(jevref.CheckpointError, match="disk is full"):
        jevref.load("maker/chat")
