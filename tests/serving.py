"""Live servers on a loopback port, and a model that a test can hold up."""

import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn

from jevref.server.app import make_app
from jevref.server.limits import Limits

ROUTE = "/v1/systemone"


@contextmanager
def serving(deciders, api_key=None, **limits):
    """A client of a server in this process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app = make_app(deciders, Limits(**limits), api_key)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_command(*arguments, env=None):
    """The process of `jevref serve`, and a client of it."""
    command = [sys.executable, "-m", "jevref", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            url = next(url for line in process.stderr for url in re.findall(r"http://\S+", line))
            with client_of(url) as client:
                yield process, client
        finally:
            process.kill()


def client_of(url):
    return httpx.Client(base_url=url, timeout=60, trust_env=False)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Held:
    """A decider whose runs wait for `release`. It notes the states of each, and fails on "boom"."""

    def __init__(self, decider):
        self.decider = decider.with_backend(decider.backend)
        self.runs, self.release = [], threading.Event()
        run = self.decider.run

        def held(jobs):
            if states := [job.request.state for job in jobs]:
                self.runs.append(states)
            assert self.release.wait(30)
            if "boom" in states:
                raise RuntimeError("boom")
            run(jobs)

        self.decider.run = held
