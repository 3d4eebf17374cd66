"""What each precision does to a network's weights."""

from dataclasses import dataclass
from typing import Literal

from jevref.manifest import HALF_PRECISIONS

# "int8" rounds activations too. The others round weights alone, in blocks.
Rounding = Literal["int8", "q8", "q4"]
BITS: dict[Rounding, int] = {"int8": 8, "q8": 8, "q4": 4}


@dataclass(frozen=True)
class Precision:
    name: str
    bytes_per_weight: float  # at least
    rounding: Rounding | None = None
    # What a raised product gets instead; None leaves it unrounded.
    raised_rounding: Rounding | None = None

    @property
    def half(self) -> bool:
        return self.name in HALF_PRECISIONS


_ALL = [
    Precision("fp32", 4),
    Precision("fp16", 2),
    Precision("q8", 1, "q8"),
    Precision("int8", 1, "int8"),
    Precision("q4", 0.5, "q4", "q8"),
    Precision("q4f16", 0.5, "q4", "q8"),
]
BY_NAME = {precision.name: precision for precision in _ALL}
