"""The verdict as Markdown, for a pull request."""

import re
from collections.abc import Iterable, Mapping, Sequence

from jevref.cli.display import printable
from jevref_verify.compare import Comparison
from jevref_verify.reports import Report, wording


def render(report: Report) -> str:
    verdict = "passed" if report else "FAILED"
    parts = [f"### Drift gate {verdict}: {literal(report.export)}", verdict_table(report.graphs)]
    for name, comparison in report.graphs.items():
        if remarks := wording.remarks(comparison):
            parts.append("\n".join(f"- **{name}**: {literal(remark)}" for remark in remarks))
        if changes := comparison.worst_changes:
            rows = [
                ["" if index else literal(str(change)), literal(key), f"{wanted:.5f}", f"{got:.5f}"]
                for change in changes
                for index, (key, wanted, got) in enumerate(wording.distributions(change))
            ]
            parts.append(table(["worst questions", "option", "reference", name], rows, 2))
    parts += map(literal, wording.footer(report))
    return "\n\n".join(parts) + "\n"


def verdict_table(graphs: Mapping[str, Comparison]) -> str:
    rows = (row for graph in graphs.items() for row in wording.table_rows(*graph))
    return table(wording.HEADINGS, rows, 1)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    rule = ["---" if index < text_columns else "---:" for index in range(len(headings))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, rule, *rows])


def literal(text: str) -> str:
    """Text in which nothing is markup, a link, a mention or the end of a table's cell."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$#!]", r"\\\g<0>", printable(text))
    # GitHub links these even when they are escaped. A word joiner, which is invisible, stops it.
    return re.sub(r"(?i)(@|#|:(?=//)|www(?=\.))", r"\1&#8288;", escaped)
