"""The errors that jevref raises. Each message names the fault and, where there is one, a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

_Model = TypeVar("_Model")


class JevrefError(Exception):
    """The base of every error that jevref raises on purpose."""


class RequestError(JevrefError):
    """A request is malformed, or is more than the model takes."""


class CheckpointError(JevrefError):
    """A checkpoint or an export cannot be found, read or run."""


class NonFiniteError(JevrefError):
    """The model gave NaN or infinity for a request."""


@contextmanager
def reading(
    what: object, remedy: str = "If it is incomplete, download it again."
) -> Iterator[None]:
    """Report a library's failure to read `what` as a CheckpointError.

    The readers of weights, graphs and tokenizers share no error type narrower than Exception.
    """
    try:
        yield
    except (JevrefError, MemoryError):
        raise
    except Exception as error:
        raise CheckpointError(f"Cannot read {what}: {first_line(error)}. {remedy}") from error


def first_line(error: BaseException) -> str:
    """The gist of another library's error, without a closing full stop."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def validated(model: type[_Model], content: object, origin: object) -> _Model:
    """Check what `origin` holds against a pydantic model or a dataclass."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(model).validate_python(content)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        listed = "; ".join(fault.removeprefix(": ") for fault in faults)
        raise CheckpointError(f"Invalid value in {origin}: {listed}.") from None
