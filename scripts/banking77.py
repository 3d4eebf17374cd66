#!/usr/bin/env python3
"""Cut ten intents out of BANKING77, for the walk-through in docs/finetuning.md.

    python scripts/banking77.py path/to/banking_data runs/banking

The first folder has train.csv, test.csv and categories.json, from PolyAI-LDN/task-specific-datasets
(CC BY 4.0). The intents are the first ten that it lists.
"""

import argparse
import csv
import json
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    intents = json.loads((args.source / "categories.json").read_bytes())[:10]
    for name in ("train.csv", "test.csv"):
        with (args.source / name).open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["category"] in intents]
        with (args.output / name).open("w", encoding="utf-8", newline="") as file:
            labelled = [[row["text"], row["category"].replace("_", " ")] for row in rows]
            csv.writer(file).writerows([["state", "label"], *labelled])
        print(f"{args.output / name}: {len(rows)} rows")
    options = "".join(f"    - {intent.replace('_', ' ')}\n" for intent in intents)
    question = "intent:\n  type: choice\n  instructions: What is the message about?\n  options:\n"
    (args.output / "questions.yaml").write_text(question + options)


if __name__ == "__main__":
    main()
