"""The reliability diagram, and accuracy against coverage."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from jevref.cli.display import printable
from jevref.errors import JevrefError
from jevref.research.evaluate import Summary

_SUFFIXES = (".png", ".svg", ".pdf")


def checked(path: Path) -> Path:
    if path.suffix.lower() not in _SUFFIXES:
        raise JevrefError(
            f"{path} is not a kind of picture that can be drawn. Use {', '.join(_SUFFIXES)}."
        )
    return path


def draw(models: Mapping[str, Sequence[Summary]], path: Path) -> None:
    """A row for each type of question, and a line for each model."""
    first = next(iter(models.values()))
    figure = Figure(figsize=(9, 3.8 * len(first)), layout="constrained")
    for row, (reliability, coverage) in enumerate(figure.subplots(len(first), 2, squeeze=False)):
        about = f"{first[row].type}, {first[row].questions:,} questions"
        reliability.plot([0, 1], [0, 1], ls="--", color="grey", lw=1)
        lines = []
        for summaries in models.values():
            lines += reliability.plot(
                *zip(*summaries[row].reliability, strict=True), marker="o", ms=4
            )
            coverage.plot(*zip(*summaries[row].coverage_curve, strict=True))
        reliability.set(title=f"Reliability: {about}", xlabel="top probability", ylabel="accuracy")
        coverage.set(
            title="Accuracy against coverage", xlabel="most confident share", ylabel="accuracy"
        )
        for text in coverage.legend(
            lines, list(map(printable, models)), fontsize="small"
        ).get_texts():
            text.set_parse_math(False)  # a model's name is text, whatever dollar signs it has
    figure.savefig(path, dpi=110)
