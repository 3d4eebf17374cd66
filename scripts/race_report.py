#!/usr/bin/env python3
"""Sum up the lines of race.py as a Markdown table and a chart. A repeated race replaces the first.

python scripts/race_report.py race.jsonl docs/speed.png
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

PLAIN = "plain path"
Races = dict[str, dict[str, dict[str, Any]]]  # by family, and then by workload


def ratios(races: dict[str, dict[str, Any]], runner: str, against: str = "peer") -> list[float]:
    timed = [race["seconds"] for race in races.values() if against in race.get("seconds", ())]
    return [seconds[against] / seconds[runner] for seconds in timed]


def peer_of(races: dict[str, dict[str, Any]]) -> str:
    return next(iter(races.values()))["peer"]


def cell(race: dict[str, Any]) -> str:
    if "refused" in race:
        return "–"
    speeds = [ratios({"": race}, runner)[0] for runner in ("torch", "int8")]
    return f"{speeds[0]:.2f} / {speeds[1]:.2f}" + "†" * race["cut"]


def print_table(families: Races) -> None:
    workloads = list(next(iter(families.values())))
    print("| family | against |", " | ".join(workloads), "| mean |")
    print("|---|---|" + "---:|" * (len(workloads) + 1))
    for family, races in families.items():
        means = [geometric_mean(ratios(races, runner)) for runner in ("torch", "int8")]
        cells = " | ".join(cell(races[workload]) for workload in workloads)
        print(f"| `{family}` | {peer_of(races)} | {cells} | {means[0]:.2f} / **{means[1]:.2f}** |")
    for runner in ("torch", "int8"):
        every = [ratio for races in families.values() for ratio in ratios(races, runner)]
        print(f"\n{runner}: {geometric_mean(every):.2f}x in the mean, {min(every):.2f}x at least")
    for family, races in families.items():
        if stock := ratios(races, "int8", "stock"):
            print(f"\n{family}, int8 against stock:", ", ".join(f"{one:.2f}x" for one in stock))


def draw(families: Races, path: Path) -> None:
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    axes = figure.subplots()
    for runner, colour, offset in [("torch", "#e08214", -0.17), ("int8", "#1f62d6", 0.17)]:
        for line, races in enumerate(families.values()):
            speeds = ratios(races, runner)
            axes.plot(speeds, [line + offset] * len(speeds), ".", color=colour, alpha=0.45)
            mean = geometric_mean(speeds)
            axes.plot(mean, line + offset, "D", color=colour, label=runner if line == 0 else None)
    axes.axvline(1, color="grey", lw=1)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 4, 8, 16], ["1x", "2x", "4x", "8x", "16x"])
    axes.set_yticks(
        range(len(families)),
        [f"{name}, against {peer_of(races)}" for name, races in families.items()],
    )
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel("times as fast: each workload, and their geometric mean")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("races", type=Path)
    parser.add_argument("chart", type=Path)
    args, families = parser.parse_args(), Races()
    for race in map(json.loads, args.races.read_text().splitlines()):
        families.setdefault(race["family"], {})[race["workload"]] = race
    groups = [
        {name: races for name, races in families.items() if (peer_of(races) == PLAIN) == plain}
        for plain in (False, True)
    ]
    for group in filter(None, groups):
        print_table(group)
        print()
    draw(groups[0] | groups[1], args.chart)


if __name__ == "__main__":
    main()
