#!/usr/bin/env python3
"""What `jevref serve` adds to a call, and how it holds up under 32 clients. Linux only.

python scripts/server_load.py exports/smollm2 --requests 64
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import jevref
from jevref.bench.workloads import Workload

CLIENTS, ROUNDS = 32, 3
_own = threading.local()


def post(port: int, request: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """The response, and the seconds that the call took beyond the decider's own steps."""
    if not hasattr(_own, "connection"):
        _own.connection = http.client.HTTPConnection("127.0.0.1", port)
    started = time.perf_counter()
    _own.connection.request("POST", "/v1/systemone", json.dumps(request).encode())
    response = _own.connection.getresponse()
    content = json.load(response)
    seconds = time.perf_counter() - started
    assert response.status == 200, content
    steps = re.findall(r"(?:plan|model|answer);dur=([\d.]+)", response.headers["Server-Timing"])
    return content, seconds - sum(map(float, steps)) / 1000


def load_test(decider: jevref.Decider, port: int, pid: int, count: int) -> None:
    requests, send = Workload(1, 30).requests(decider), partial(post, port)
    added = statistics.median(send(request)[1] for request in islice(requests, 40))
    print(f"The server adds {1000 * added:.2f} ms to a call.")
    for _ in range(ROUNDS):
        some, started = list(islice(requests, count)), time.perf_counter()
        wanted, middle = list(decider.decide_many(some)), time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            responses = [content for content, _ in pool.map(send, some)]
        ratio = (middle - started) / (time.perf_counter() - middle)
        worst = max(
            abs(content["answers"]["q0"]["probabilities"][key] - probability)
            for content, result in zip(responses, wanted, strict=True)
            for key, probability in result.answers["q0"].probabilities.items()
        )
        [held] = re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        print(f"{ratio:.2f}x decide_many, worst change {worst:.0e}, {int(held) / 1024:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=128, help="in each round")
    args = parser.parse_args()
    command = [sys.executable, "-m", "jevref", "serve", args.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            port = next(int(p) for line in server.stderr for p in re.findall(r"//.*:(\d+)", line))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            load_test(jevref.load(args.model), port, server.pid, args.requests)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
