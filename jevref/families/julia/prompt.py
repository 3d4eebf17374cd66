"""Laya's rows, in which an option is its description alone and a state keeps its start."""

from jevref.errors import RequestError
from jevref.families.julia.settings import JuliaSettings
from jevref.families.laya.prompt import plan_rows
from jevref.plan import Plan
from jevref.request import Request
from jevref.rules import CONTENT, CONTENT_OR_NULL, Rules
from jevref.tokenizer import Tokenizer

RULES = Rules(
    choices=(2, 20),
    levels=(2, 20),
    state=CONTENT,
    instructions=CONTENT,
    description=CONTENT_OR_NULL,
    side=CONTENT_OR_NULL,
    level=CONTENT_OR_NULL,
    empty_names=False,
    empty_keys=False,
)


def plan(request: Request, settings: JuliaSettings, tokenizer: Tokenizer) -> Plan:
    for question in request.questions:
        for key, description in question.options.items():
            if description == "":
                raise RequestError(
                    f"{question.path}.criteria.{key} is empty. Describe it, or give null."
                )
    texts = [question.descriptions_or_keys() for question in request.questions]
    return plan_rows(request, texts, "first", settings, tokenizer)
