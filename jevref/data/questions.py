"""A file of questions, in JSON or YAML."""

from pathlib import Path
from typing import Any

import yaml

from jevref.errors import JevrefError
from jevref.files import open_text, read_json


class _AsWritten(yaml.SafeLoader):
    """YAML would turn the options `no`, `007` and `1.10` into false, 7 and 1.1. Here all is text,
    but for a value that is left out, `~` or `null`."""

    yaml_implicit_resolvers = {
        first: [one for one in resolvers if one[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.tag.endswith(":null"):
                key.tag = self.DEFAULT_SCALAR_TAG
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value!r} is there twice", key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_questions(path: Path) -> Any:
    """An object of name to question, or a list. It may stand alone under the key `questions`."""
    if path.suffix.lower() in (".yaml", ".yml"):
        try:
            with open_text(path) as text:
                content = yaml.load(text.read(), _AsWritten)
        except (yaml.YAMLError, RecursionError) as error:
            fault = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
            raise JevrefError(f"{path} is not valid YAML: {fault}. Correct it.") from None
    else:
        content = read_json(path)
    if not content:
        raise JevrefError(f"{path} holds no questions. Give an object of name to question.")
    if isinstance(content, dict) and list(content) == ["questions"]:
        inner = content["questions"]
        if not (isinstance(inner, dict) and isinstance(inner.get("type"), str)):
            return inner
    return content
