"""Requests of a given size, for timing."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any
from zlib import crc32

from jevref.decider import Decider

_STORY = (
    "I ordered a desk lamp and two shelves on the third of March. The courier left a card although "
    "somebody was at home all day. When the box finally came, one shelf was split along its "
    "length. Your agent promised a replacement within a week, and none has arrived. My statement "
    "now shows the same charge twice. I have been a customer for six years and would like this put "
    "right. "
)
_QUESTIONS: list[tuple[str, str, list[str]]] = [
    ("choice", "Which team should take this ticket?", ["billing", "shipping", "returns", "other"]),
    ("noul", "The customer is asking for their money back.", []),
    ("score", "How upset is the customer?", ["calm", "annoyed", "angry"]),
    ("noul", "Does the message mention an earlier contact with support?", []),
    ("choice", "What went wrong first?", ["the delivery", "the product", "the payment"]),
    ("noul", "Is there a risk that the customer will leave?", []),
    ("score", "How soon does this need an answer?", ["this month", "this week", "today"]),
    ("noul", "Was anything damaged?", []),
    ("choice", "What should the reply offer?", ["an apology", "a refund", "a replacement"]),
    ("noul", "The customer threatens to go to a lawyer or to the press.", []),
    ("noul", "Is the order number given?", []),
    ("noul", "The customer has bought from us before.", []),
]


@dataclass(frozen=True)
class Workload:
    questions: int
    state_tokens: int
    options: int | None = None  # makes every question a choice of so many

    def __str__(self) -> str:
        asked = f"{self.questions} question{'s' * (self.questions != 1)}"
        options = f" of {self.options} options" if self.options else ""
        return f"{asked}{options}, {self.state_tokens:,} tokens"

    def requests(self, decider: Decider) -> Iterator[dict[str, Any]]:
        """Without end. Each state opens differently, so that no cache or pack can share it."""
        tokenizer = decider.tokenizer
        questions = {
            f"q{number}": self._question(number, decider) for number in range(self.questions)
        }
        story = _STORY * (self.state_tokens // len(tokenizer.encode(_STORY)) + 2)
        for ticket in count(10_000 + crc32(str(self).encode()) % 80_000):
            ids = tokenizer.encode(f"{str(ticket)[::-1]}: {story}")
            yield {"state": tokenizer.decode(ids[: self.state_tokens]), "questions": questions}

    def _question(self, number: int, decider: Decider) -> dict[str, Any]:
        kind, instructions, options = _QUESTIONS[number % len(_QUESTIONS)]
        if number >= len(_QUESTIONS):
            instructions = f"{number}. {instructions}"
        if self.options:
            kind, options = "choice", [f"desk {desk}" for desk in range(self.options)]
        if kind == "noul":
            return {"type": kind, "instructions": instructions}
        if kind == "choice":
            return {"type": kind, "instructions": instructions, "criteria": {o: o for o in options}}
        more = [f"level {n}" for n in range(len(options), decider.family.rules.levels[0])]
        return {"type": kind, "instructions": instructions, "criteria": options + more}
