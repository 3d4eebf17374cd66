"""Letters that stand for options, for families that read their answer off the next token."""

from collections.abc import Callable
from itertools import product
from string import ascii_uppercase

from jevref.tokenizer import Tokenizer


def find_labels(
    tokenizer: Tokenizer, most: int, suits: Callable[[str, int], bool]
) -> dict[str, int]:
    """Label to token id, for the first of A..Z, AA..ZZ that are one new token and suit a family."""
    labels: dict[str, int] = {}
    for label in [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]:
        ids = tokenizer.encode(label)
        if len(ids) == 1 and ids[0] not in labels.values() and suits(label, ids[0]):
            labels[label] = ids[0]
        if len(labels) == most:
            break
    return labels
