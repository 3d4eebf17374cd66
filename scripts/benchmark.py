#!/usr/bin/env python3
"""Time a checkpoint in torch, and each graph of its export, against plain torch.

    python scripts/benchmark.py smollm2-135m exports/smollm2

"Plain" is transformers' own forward in fp32 on whole rows, in one padded batch where they fit.
Every figure is the median of whole `decide` calls, taken in turn within one process.
"""

import argparse
import statistics
import time
from typing import Any

import jevref
from jevref.checkpoint import Checkpoint
from jevref.manifest import Manifest
from jevref_verify.environment import describe, environment

SENTENCES = [
    "I ordered a desk lamp and two shelves on the third of March.",
    "The courier left a card although somebody was at home all day.",
    "When the box finally came, one shelf was split along its length.",
    "Your agent promised a replacement within a week, and none has arrived.",
    "My statement now shows the same charge twice.",
    "I have been a customer for six years and would like this put right.",
]
TEAMS = {"billing": "charges", "shipping": "deliveries", "returns": "damaged goods", "other": None}
QUESTIONS = [
    jevref.Choice("Which team should take this ticket?", TEAMS),
    jevref.Noul("The customer is asking for their money back."),
    jevref.Score("How upset is the customer?", ["calm", "annoyed", "angry", "furious"]),
    jevref.Noul("Does the message mention an earlier contact with support?"),
    jevref.Choice("What went wrong first?", ["the delivery", "the product", "the payment"]),
    jevref.Score("How soon does this need an answer?", ["this month", "this week", "today"]),
    jevref.Noul("Is there a risk that the customer will leave?"),
    jevref.Choice("What should the reply offer?", ["an apology", "a refund", "a replacement"]),
]


def state_of(tokens: int, decider: jevref.Decider) -> str:
    text = " ".join(SENTENCES * (tokens // 30 + 1))
    return decider.tokenizer.decode(decider.tokenizer.encode(text)[:tokens])


def median_seconds(
    deciders: dict[str, jevref.Decider], request: dict[str, Any], repeats: int
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in deciders}
    for _ in range(repeats + 1):
        for name, decider in deciders.items():
            time.sleep(0.05)  # lets the threads of the last runtime go idle
            started = time.perf_counter()
            decider.decide(**request)
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}  # 0 warms up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("export", nargs="?")
    parser.add_argument("--questions", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--state-tokens", type=int, nargs="+", default=[30, 300])
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()

    deciders = {"plain": jevref.load(args.model, plain=True), "torch": jevref.load(args.model)}
    for precision in Manifest.read(Checkpoint.open(args.export)).graphs if args.export else ():
        deciders[precision] = jevref.load(args.export, precision=precision)

    print(f"{deciders['torch'].info.model} on {describe(environment())}\n")
    print("| state tokens | questions |", " | ".join(deciders), "|")
    print("|---:" * (len(deciders) + 2) + "|")
    for tokens in args.state_tokens:
        for count in args.questions:
            questions = [QUESTIONS[index % len(QUESTIONS)] for index in range(count)]
            request = {"state": state_of(tokens, deciders["torch"]), "questions": questions}
            seconds = median_seconds(deciders, request, args.repeats)
            plain = seconds.pop("plain")
            ratios = " | ".join(f"{plain / other:.2f}x" for other in seconds.values())
            print(f"| {tokens} | {count} | {1000 * plain:,.0f} ms | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
