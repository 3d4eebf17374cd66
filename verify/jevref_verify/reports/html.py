"""The verdict as one HTML page, with no script and no outside request."""

from pathlib import Path

import jinja2

from jevref.cli.display import printable
from jevref_verify.reports import Report, wording
from jevref_verify.reports.plots import plots_of


def render(report: Report) -> str:
    pages = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["printable"] = lambda value: printable(str(value))
    page = pages.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return page.render(report=report, wording=wording, plots_of=plots_of)
