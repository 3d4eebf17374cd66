from typing import Any

from jevref.signatures import POINTER, Signature
from jevref.web import Published


def signatures(published: Published[Any], split: bool) -> dict[str, Signature]:
    return POINTER
