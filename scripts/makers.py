"""The makers' own packages behind one call, for comparisons. Install them with `.[makers]`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

# From a state and wire questions to each question's probabilities, in jevref's order.
Maker = Callable[[Any, dict[str, Any]], dict[str, list[float]]]


def _from_wire(answers: dict[str, Any]) -> dict[str, list[float]]:
    return {
        name: [1 - answer["noul"], answer["noul"]]
        if answer["type"] == "noul"
        else list(answer["probabilities"].values())
        for name, answer in answers.items()
    }


def _laya(folder: Path) -> Maker:
    from laya import Agent

    agent = Agent(str(folder), device="cpu")
    return lambda state, questions: _from_wire(agent.predict(state, questions)["answers"])


def _strands(folder: Path) -> Maker:
    from strands_decider.infer import load_engine
    from strands_decider.schema import SystemOneRequest

    engine = load_engine(str(folder), device="cpu")

    def ask(state: Any, questions: dict[str, Any]) -> dict[str, list[float]]:
        request = SystemOneRequest.model_validate({"state": state, "questions": questions})
        return _from_wire(engine.evaluate(request).model_dump()["answers"])

    return ask


def _vega(folder: Path) -> Maker:
    import vegaml

    vega = vegaml.load(str(folder), device="cpu")

    def ask(state: Any, questions: dict[str, Any]) -> dict[str, list[float]]:
        renamed = {
            name: {**question, "type": "boolean"} if question["type"] == "noul" else question
            for name, question in questions.items()
        }
        answers = vega.decide(state, renamed)["answers"]
        return {name: list(answer["probs"].values()) for name, answer in answers.items()}

    return ask


# By family. Give each a copy of the checkpoint: Laya's loader writes to its folder.
MAKERS: dict[str, Callable[[Path], Maker]] = {"laya": _laya, "strands": _strands, "vega": _vega}
