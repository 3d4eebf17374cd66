"""Runs graphs in onnxruntime-web, in headless Chromium. Prompts and answers stay in Python.

A page asks a server on the loopback address for work, and posts back each result.
"""

import base64
import json
import os
import queue
import secrets
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnx_ir as ir

from jevref.backends.onnx import Edited, Runtime, failure_of
from jevref.errors import CheckpointError, JevrefError, reading
from jevref.plan import Arrays
from jevref_verify.web_tools import RUNTIME_FILES, find_browser, runtime_folder

_PAGE = Path(__file__).with_name("browser.html")
_SECONDS_TO_START, _SECONDS_OF_SILENCE = 60, 600
_FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-sync", "--disable-quic"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--disable-dev-shm-usage",
)


class Browser:
    """A `Runtime`, for as long as it is open."""

    @staticmethod
    def require() -> None:
        """Raise if anything is missing, and say what to install."""
        find_browser()
        runtime_folder()

    def __enter__(self) -> Self:
        self._files: dict[str, Path | bytes] = {"index.html": _PAGE}
        self._files |= {name: runtime_folder() / name for name in RUNTIME_FILES}
        self._jobs: queue.Queue[dict[str, Any]] = queue.Queue()
        self._replies: queue.Queue[dict[str, Any]] = queue.Queue()
        self._numbers, self._lock = count(), threading.Lock()
        with ExitStack() as stack:
            secret = secrets.token_hex(16)  # other users of this machine can reach the port
            server = stack.enter_context(
                ThreadingHTTPServer(("127.0.0.1", 0), self._handler(secret))
            )
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(server.shutdown)
            stack.callback(self._jobs.put, {})
            profile = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            # The address goes in a file, since a command line is there for all to read.
            start = Path(profile, "start.html")
            address = f"http://127.0.0.1:{server.server_port}/{secret}/index.html"
            start.write_text(f'<meta http-equiv="refresh" content="0; url={address}">')
            as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
            command = [
                find_browser(),
                *_FLAGS,
                *as_root,
                f"--user-data-dir={profile}",
                start.as_uri(),
            ]
            self._process = subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            stack.callback(self._process.wait)
            stack.callback(self._process.terminate)
            self._name = self._reply(_SECONDS_TO_START)["name"]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def __str__(self) -> str:
        return self._name

    def open(self, path: Path, edited: Edited | None = None) -> "_BrowserGraph":
        with reading(path):
            model = ir.from_proto(onnx.load_from_string(edited[0])) if edited else ir.load(path)
        number, folder = next(self._numbers), edited[1] if edited else path.parent
        self._files[f"{number}"] = edited[0] if edited else path
        tensors = [
            one.const_value for graph in model.graphs() for one in graph.initializers.values()
        ]
        weights = sorted(
            {str(one.location) for one in tensors if isinstance(one, ir.ExternalTensor)}
        )
        for index, name in enumerate(weights):
            if Path(name).name != name or not (folder / name).is_file():
                raise CheckpointError(f"{path} needs {name!r} beside it. Copy or export it again.")
            self._files[f"{number}-{index}"] = folder / name
        if error := self.ask({"open": number, "weights": weights}).get("error"):
            raise CheckpointError(f"{path} does not load in {self}: {error}")
        return _BrowserGraph(self, number, path, model)

    def ask(self, job: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            self._jobs.put(job)
            return self._reply(_SECONDS_OF_SILENCE)

    def _reply(self, seconds: int) -> dict[str, Any]:
        for _ in range(seconds):
            with suppress(queue.Empty):
                return self._replies.get(timeout=1)
            if self._process.poll() is not None:
                break
        raise JevrefError(
            "The browser did not start, or stopped answering. Check that it runs with --headless; "
            "if it does, the graph may be too large for WebAssembly."
        )

    def _handler(self, secret: str) -> type[BaseHTTPRequestHandler]:
        browser = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                key, _, name = self.path.lstrip("/").partition("/")
                if key != secret or (file := browser._files.get(name)) is None:
                    self.send_error(404)
                elif isinstance(file, bytes):
                    self._start(len(file), "application/octet-stream")
                    self.wfile.write(file)
                else:
                    self._start(
                        file.stat().st_size, _TYPES.get(file.suffix, "application/octet-stream")
                    )
                    with file.open("rb") as source:
                        shutil.copyfileobj(source, self.wfile, 2**20)

            def do_POST(self) -> None:
                if self.path != f"/{secret}/next":
                    self.send_error(404)
                    return
                browser._replies.put(
                    json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                )
                job = json.dumps(browser._jobs.get()).encode()
                with suppress(ConnectionError):  # the browser is closed
                    self._start(len(job), "application/json")
                    self.wfile.write(job)

            def _start(self, length: int, kind: str) -> None:
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(length))
                # WebAssembly gets threads only on a page that is isolated.
                self.send_header("Cross-Origin-Opener-Policy", "same-origin")
                self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        return Handler


_TYPES = {".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm"}


class _BrowserGraph:
    def __init__(self, browser: Browser, number: int, path: Path, model: ir.Model) -> None:
        self._browser, self._number, self.path = browser, number, path
        self.runtime: Runtime = browser
        # onnxruntime-web takes no feed for an input that has a default.
        self.inputs: Mapping[str, tuple[str, list[int | str | None]]] = {
            str(one.name): (
                str(one.dtype).lower(),
                [s if isinstance(s, int) else s.value for s in one.shape or ()],
            )
            for one in model.graph.inputs
            if not one.is_initializer()
        }

    def __call__(self, feeds: Arrays) -> Arrays:
        sent = {
            name: [array.dtype.name, array.shape, base64.b64encode(array.tobytes()).decode()]
            for name, array in feeds.items()
            if name in self.inputs
        }
        reply = self._browser.ask({"run": self._number, "feeds": sent})
        if "error" in reply:
            raise failure_of(self.path, reply["error"])
        return {
            name: np.frombuffer(base64.b64decode(data), kind).reshape(shape).copy()
            for name, (kind, shape, data) in reply["outputs"].items()
        }
