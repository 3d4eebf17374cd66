"""The makers' own packages behind one call, for comparisons. Install them with `.[makers]`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

# From a state and wire questions to each question's probabilities, in jevref's order.
Maker = Callable[[Any, dict[str, Any]], dict[str, list[float]]]


def from_wire(answers: dict[str, Any]) -> dict[str, list[float]]:
    return {
        name: [1 - answer["noul"], answer["noul"]]
        if answer["type"] == "noul"
        else list(answer["probabilities"].values())
        for name, answer in answers.items()
    }


def for_vega(questions: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {**question, "type": "boolean"} if question["type"] == "noul" else question
        for name, question in questions.items()
    }


def _laya(folder: Path) -> Maker:
    from laya import Agent

    agent = Agent(str(folder), device="cpu")
    return lambda state, questions: from_wire(agent.predict(state, questions)["answers"])


def _strands(folder: Path) -> Maker:
    from strands_decider.infer import load_engine
    from strands_decider.schema import SystemOneRequest

    engine = load_engine(str(folder), device="cpu")

    def ask(state: Any, questions: dict[str, Any]) -> dict[str, list[float]]:
        request = SystemOneRequest.model_validate({"state": state, "questions": questions})
        return from_wire(engine.evaluate(request).model_dump()["answers"])

    return ask


def _vega(folder: Path) -> Maker:
    import vegaml

    vega = vegaml.load(str(folder), device="cpu")

    def ask(state: Any, questions: dict[str, Any]) -> dict[str, list[float]]:
        answers = vega.decide(state, for_vega(questions))["answers"]
        return {name: list(answer["probs"].values()) for name, answer in answers.items()}

    return ask


def _decision_pipeline(folder: Path) -> Maker:
    from transformers import pipeline

    decide = pipeline("decision", model=str(folder), device="cpu", dtype="float32")
    return lambda state, questions: from_wire(decide({"state": state, "questions": questions}))


def _zero_shot_pipeline(folder: Path) -> Maker:
    from transformers import pipeline

    classify = pipeline(
        "zero-shot-classification", model=str(folder), device="cpu", dtype="float32"
    )

    def ask(state: Any, question: dict[str, Any]) -> list[float]:
        if question["type"] == "noul":
            [true] = classify(state, [question["instructions"]], hypothesis_template="{}")["scores"]
            return [1 - true, true]
        labels = question["criteria"]
        if isinstance(labels, dict):
            labels = [description or key for key, description in labels.items()]
        found = classify(state, labels)
        return [found["scores"][found["labels"].index(label)] for label in labels]

    return lambda state, questions: {name: ask(state, one) for name, one in questions.items()}


# By family. Give each a copy of the checkpoint: Laya's loader writes to its folder.
MAKERS: dict[str, Callable[[Path], Maker]] = {"laya": _laya, "strands": _strands, "vega": _vega}
# What a user would run without jevref, and its package. The decision pipeline has its own prompt.
PEERS: dict[str, tuple[Callable[[Path], Maker], str]] = {
    "laya": (_laya, "laya"),
    "strands": (_strands, "strands-decider"),
    "vega": (_vega, "vegaml"),
    "labels": (_decision_pipeline, "transformers"),
    "nli": (_zero_shot_pipeline, "transformers"),
}
