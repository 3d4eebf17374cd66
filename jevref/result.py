"""What a decider returns for one request."""

from dataclasses import asdict, dataclass, field
from typing import Any

from jevref.answers import Answer
from jevref.plan import Row, Usage
from jevref.tokenizer import Tokenizer


class Prompt:
    """One row as the model saw it. Worked out on demand, since most callers never look."""

    def __init__(self, row: Row, tokenizer: Tokenizer, follows_up: bool = False) -> None:
        # A row of a second round depends on the answers of the first.
        self.follows_up = follows_up
        self._row = Row(row.segments)  # without its images, which are large
        self._tokenizer = tokenizer

    @property
    def input_ids(self) -> list[int]:
        return self._row.ids

    @property
    def text(self) -> str:
        return self._tokenizer.decode(self.input_ids)

    def __repr__(self) -> str:
        return f"Prompt({self.text!r})"


@dataclass(frozen=True)
class Result:
    model: str
    answers: dict[str, Answer]
    # A sentence for each cut that was made in the user's text.
    cuts: list[str]
    usage: Usage
    # Seconds for "plan", "model" and "answer". Requests that share a pass split it by tokens.
    timings: dict[str, float] = field(compare=False)
    prompts: list[Prompt] = field(compare=False, repr=False)

    @property
    def truncated(self) -> bool:
        return bool(self.cuts)

    def to_dict(self) -> dict[str, Any]:
        """The wire response, plus `truncated`."""
        return {
            "model": self.model,
            "answers": {name: answer.to_dict() for name, answer in self.answers.items()},
            "usage": asdict(self.usage),
            "truncated": self.truncated,
        }
