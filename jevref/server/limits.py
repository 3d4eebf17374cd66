"""How much the server takes on. The command shows these defaults, so nothing heavy is imported."""

from dataclasses import dataclass, fields

from jevref.errors import JevrefError


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 16 * 2**20  # as sent, and again once decompressed
    max_questions: int = 256
    max_tokens: int = 262_144  # that the model must read: a shared state counts once
    max_in_flight: int = 64
    deadline: float = 120.0  # seconds

    def __post_init__(self) -> None:
        for field in fields(self):
            if not 0 < (value := getattr(self, field.name)) < 2**40:
                raise JevrefError(f"{field.name} is {value}. Give a number above 0.")
