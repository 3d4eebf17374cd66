"""What the reports for people have in common: one table, and the sentences around it."""

from dataclasses import astuple

from jevref_verify.compare import Change, Comparison
from jevref_verify.environment import describe
from jevref_verify.ranges import LARGEST_FP16
from jevref_verify.reports import Report

HEADINGS = ("graph", "questions", "mean", "95th pct", "worst", "clear flips", "near ties", "gate")
_FAILURES_SHOWN = 5
_OPTIONS_SHOWN = 6


def figure(change: float) -> str:
    return f"{change:.4f}" if change >= 1e-3 else f"{change:.1e}" if change else "0"


def table_rows(name: str, comparison: Comparison) -> tuple[list[str], list[str]]:
    """A graph's figures, and its limits, under HEADINGS."""
    drift, counts = comparison.drift, comparison.counts
    figures = [
        name,
        f"{counts['questions']} + {counts['probe_questions']}",
        *(map(figure, astuple(drift)) if drift else "---"),
        str(counts["clear_flips"]),
        str(counts["near_ties"]),
        "passed" if comparison else "FAILED",
    ]
    return figures, ["limits", "", *map(figure, astuple(comparison.limits)), "", "", ""]


def remarks(comparison: Comparison) -> list[str]:
    """Its first failures, and anything else that the table leaves out."""
    lines = comparison.failures
    if (more := len(lines) - _FAILURES_SHOWN) > 0:
        lines = [*lines[:_FAILURES_SHOWN], f"More failures: {more}."]
    if comparison.parting:
        lines.append(comparison.parting)
    if comparison.largest_fp16 is not None:
        lines.append(f"fp16 values reach {comparison.largest_fp16:,.0f} of {LARGEST_FP16:,}.")
    if refused := comparison.refused_by_both:
        lines.append(f"Requests that both sides refused: {refused}.")
    if excused := comparison.flags_at_thresholds:
        lines.append(f"Flags that changed at their thresholds: {excused}.")
    return lines


def distributions(change: Change) -> list[tuple[str, float, float]]:
    """Both sides' probabilities: of many options, the likeliest and those that moved most."""
    options = change.options
    moved = sorted(options, key=lambda one: -abs(one[1] - one[2]))[: _OPTIONS_SHOWN - 2]
    shown = {change.wanted.choice, change.got.choice, *(key for key, _, _ in moved)}
    return [one for one in options if one[0] in shown or len(options) <= _OPTIONS_SHOWN]


def footer(report: Report) -> list[str]:
    lines = [
        *report.notes,
        f"Questions are fixtures + probes. The reference is {report.reference}.",
        f"Run by {', '.join(dict.fromkeys(report.devices.values()))}: "
        f"{describe(report.environment)}.",
    ]
    if report.reference.environment != report.environment:
        lines.append(f"The baseline was made on: {describe(report.reference.environment)}.")
    return lines
