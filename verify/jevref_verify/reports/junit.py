"""The verdict as JUnit XML: a suite for each graph, and a case for each check."""

from dataclasses import asdict
from xml.etree import ElementTree as xml

from jevref.cli.display import printable
from jevref_verify.compare import Comparison
from jevref_verify.reports import Report, wording


def render(report: Report) -> str:
    root = xml.Element("testsuites", name="jevref verify")
    for name, comparison in report.graphs.items():
        checks = _checks(comparison)
        failed = sum(map(bool, checks.values()))
        suite = xml.SubElement(
            root, "testsuite", name=name, tests=str(len(checks)), failures=str(failed), errors="0"
        )
        properties = xml.SubElement(suite, "properties")
        for key, value in _properties(report, name).items():
            xml.SubElement(properties, "property", name=key, value=printable(str(value)))
        for check, failures in checks.items():
            case = xml.SubElement(suite, "testcase", classname=f"jevref.{name}", name=check)
            if failures:
                failure = xml.SubElement(case, "failure", message=printable(failures[0]))
                failure.text = "\n".join(map(printable, failures))
        lines = [*wording.remarks(comparison), *wording.footer(report)]
        xml.SubElement(suite, "system-out").text = "\n".join(map(printable, lines))
    for total in ("tests", "failures"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    xml.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml.tostring(root, encoding="unicode")}\n'


def _checks(comparison: Comparison) -> dict[str, list[str]]:
    """The failures of each check. A limit that nothing could be measured against has failed."""
    exceeded = comparison.exceeded
    unmeasured = [] if comparison.drift else ["No question was compared."]
    return {
        "no faults": comparison.faults,
        **{
            f"{name} within its limit": [exceeded[name]] if name in exceeded else unmeasured
            for name in asdict(comparison.limits)
        },
    }


def _properties(report: Report, name: str) -> dict[str, object]:
    comparison, environment = report.graphs[name], report.environment
    return {
        "reference": report.reference,
        "export": report.export,
        "device": report.devices[name],
        "cpu": environment["cpu"],
        "cpu_features": " ".join(environment["cpu_features"]),
        **{f"version.{package}": number for package, number in environment["versions"].items()},
        **(asdict(comparison.drift) if comparison.drift else {}),
        **{f"limit.{figure}": limit for figure, limit in asdict(comparison.limits).items()},
        **comparison.counts,
    }
