import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from jevref.settings import Settings

# `{}` is the option too, as it is in transformers' zero-shot pipeline.
TEMPLATE_FIELD = re.compile(r"\{(\w*)\}")
_AGAINST = ("contradiction", "notentailment", "nonentailment", "notentailed")


def check_template(template: Any) -> str:
    fields = set(TEMPLATE_FIELD.findall(template)) if isinstance(template, str) else set()
    if not fields & {"option", ""} or fields - {"option", "", "instructions"}:
        raise ValueError("must be a string with {option}, and no other field but {instructions}")
    return template


class NliSettings(Settings):
    adjustable = (*Settings.adjustable, "hypothesis_template")

    # Whether the model is told which of the pair each token belongs to.
    token_types: bool = False
    hypothesis_template: Annotated[str, AfterValidator(check_template)] = (
        "This example is {option}."
    )


def find_classes(config: Mapping[str, Any]) -> tuple[int, int] | None:
    """The indices of contradiction and entailment among a classifier's outputs."""
    named = {name: index for index, name in (config.get("id2label") or {}).items()}
    named |= config.get("label2id") or {}
    classes = {re.sub("[^a-z]", "", name.lower()): int(index) for name, index in named.items()}
    against = next((classes[name] for name in _AGAINST if name in classes), None)
    entailed = next((index for name, index in classes.items() if name.startswith("entail")), None)
    return None if against is None or entailed is None else (against, entailed)
