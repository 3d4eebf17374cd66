"""Chat templates, rendered as transformers renders them but without importing it."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from jevref.errors import RequestError, first_line
from jevref.tokenizer import Part, Tokenizer
from jevref.values import Json


class ChatTemplate:
    """Renders messages so that only the template's own text holds control tokens."""

    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _raise_exception
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        self._template = environment.from_string(source)

        tokens = sorted(tokenizer.control_tokens, key=len, reverse=True)
        self._tokenizer = tokenizer
        # Control tokens open with a character such as "<". Users' own are hidden behind a
        # stand-in while the template runs, so that no joining of their texts can spell one.
        openers = "|".join({re.escape(token[0]) for token in tokens if not token[0].isalnum()})
        worded = "|".join(re.escape(token) for token in tokens if token[0].isalnum())
        self._suspect = re.compile("|".join(filter(None, [openers, worded])) or "(?!)")
        self._tokens = tokens
        self._secret = secrets.token_hex(16)
        self._stand_in = re.compile(f"{self._secret}([0-9a-f]{{6}})")

    def render(self, messages: Sequence[Json], variables: Mapping[str, Any]) -> list[Part]:
        try:
            text = self._template.render(messages=self._hide(list(messages)), **variables)
        except Exception as error:  # a template is a program, and may fail in any way
            raise RequestError(
                f"state is refused by the model's chat template: {first_line(error)}. "
                "Send the conversation as one string."
            ) from error
        return [
            self._stand_in.sub(_character, part) if isinstance(part, str) else part
            for part in self._tokenizer.trusted(text)
        ]

    def _hide(self, value: Json) -> Json:
        match value:
            case str():
                return self._hide_text(value)
            case list():
                return [self._hide(item) for item in value]
            case dict():
                return {self._hide_text(key): self._hide(item) for key, item in value.items()}
        return value

    def _hide_text(self, text: str) -> str:
        end = len(text.rstrip())

        def hide(found: re.Match[str]) -> str:
            start, spelt = found.start(), found.group()
            whole = self._tokenizer.control_pattern.match(text, start)
            # The start of a token at the very end could be finished by the next text.
            begun = end - start < len(self._tokens[0]) and any(
                token.startswith(text[start:end]) for token in self._tokens
            )
            return f"{self._secret}{ord(spelt[0]):06x}{spelt[1:]}" if whole or begun else spelt

        return self._suspect.sub(hide, text)


def _character(stand_in: re.Match[str]) -> str:
    return chr(int(stand_in.group(1), 16))


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's tokens for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own escapes HTML


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
