#!/usr/bin/env python3
"""Time graphs of an export in turn, in onnxruntime-web in headless Chromium.

python scripts/web_speed.py exports/laya-web fp32 int8 q8
"""

import argparse
from itertools import islice

import jevref
from jevref.bench.workloads import Workload
from jevref_verify.browser import Browser
from turns import median_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export")
    parser.add_argument("precisions", nargs="+")
    args = parser.parse_args()
    with Browser() as browser:
        deciders = {
            name: jevref.load(args.export, precision=name, provider=browser)
            for name in args.precisions
        }
        runners, first = (
            {name: one.decide for name, one in deciders.items()},
            deciders[args.precisions[0]],
        )
        print(browser)
        median_seconds(runners, islice(Workload(1, 20).requests(first), 2), 60)  # warms up
        for workload in (Workload(1, 30), Workload(1, 300)):
            seconds = median_seconds(runners, workload.requests(first), 12)
            print(
                f"{workload}:",
                ", ".join(f"{name} {1000 * one:.0f} ms" for name, one in seconds.items()),
            )


if __name__ == "__main__":
    main()
