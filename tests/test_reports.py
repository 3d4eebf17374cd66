"""Each report is read back by an independent parser, with hostile text in its fixtures."""

import json
from html.parser import HTMLParser
from importlib.metadata import version
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import jevref_verify
import tiny

HOSTILE = "<script>x</script> | *b* [l](http://e.example) @all #1 `c`\x1b\n]]>"


@pytest.fixture(scope="module")
def report(checkpoint, exported):
    question = {"type": "choice", "instructions": "?", "criteria": {HOSTILE: None, "b": None}}
    fixtures = [{"id": HOSTILE, "state": "s", "questions": {HOSTILE: question}}]
    options = {"precisions": ["fp32", "q4"], "limits": {"worst": 1e-4}, "probes": False}
    return jevref_verify.verify(checkpoint("kev"), exported("kev"), fixtures=fixtures, **options)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("form", ["json", "junit", "markdown", "html"])
def test_each_records_versions_processor_and_limits(report, form):
    text = report.render(form)
    for fact in (version("onnxruntime"), *report.environment["cpu_features"], "0.03"):
        assert fact in text.replace("\\", "")
    assert "\x1b" not in text


def test_junit_has_a_failure_for_each_broken_limit(report):
    root = ElementTree.fromstring(report.render("junit"))
    failed = [case.attrib for case in root.iter("testcase") if case.find("failure") is not None]
    assert {case["classname"] for case in failed} == {"jevref.q4"}
    assert len(failed) == len(report.graphs["q4"].exceeded) == int(root.get("failures")) > 0
    assert root.find(".//property[@name='questions']").get("value") == "1"


def test_text_stays_text_in_markdown(report):
    page = Page(MarkdownIt("commonmark").enable("table").render(report.render("markdown")))
    assert not {"script", "a", "em", "code"} & set(page.tags)
    assert "<script>x</script> | *b* [l]" in page.text
    assert not any(live in page.text for live in ("@all", "#1", "http://"))
    assert page.tags.count("td") == 4 * 8 + 2 * 4


def test_the_page_is_self_contained_and_plots_every_question(report):
    page = Page(report.render("html"))
    assert "script" not in page.tags and not {"src", "href"} & page.attributes
    assert "<script>x</script>" in page.text
    assert page.tags.count("svg") == page.tags.count("circle") == 2 * 3


def test_the_command_writes_each_form(run, checkpoint, exported, tmp_path):
    files = {form: tmp_path / form for form in ("json", "junit", "markdown", "html")}
    flags = [word for form, path in files.items() for word in (f"--{form}", path)]
    arguments = ["verify", checkpoint("kev"), exported("kev"), "--precision", "fp32"]
    fixtures = tiny.write_lines(tmp_path / "f.jsonl", tiny.random_requests(2, seed=3))
    done = run(*arguments, "--fixtures", fixtures, *flags)
    assert done.status == 0 and all(path.stat().st_size for path in files.values())
    saved = json.loads(files["json"].read_text())
    assert saved["passed"] and saved["graphs"]["fp32"]["worst"] == done.records[0]["worst"]
    run(*arguments, "--html", files["json"], "--json", files["json"]).assert_could_not_run("same")
    run(*arguments, "--fixtures", fixtures, "--junit", fixtures).assert_could_not_run("be lost")
