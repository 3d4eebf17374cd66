"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
import safetensors.torch
import torch

import jevref
import jevref_export
import tiny
from jevref import families

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def test_the_example_of_a_new_family_decides_and_exports(checkpoint, tmp_path, monkeypatch):
    package = tmp_path / "matcher"
    package.mkdir()
    for block in python_blocks("docs/adding-a-family.md"):
        (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
    folder = tiny.copy_folder(checkpoint("kev") / "base", tmp_path)
    (folder / "matcher.json").write_text('{"temperature": 2}')
    torch.manual_seed(0)
    head = {"q.weight": (8, 64), "q.bias": (8,), "k.weight": (8, 64), "k.bias": (8,)}
    safetensors.torch.save_file(
        {name: torch.randn(size) / 8 for name, size in head.items()}, folder / "head.safetensors"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(families._registry(), "matcher", None)  # so that it is removed afterwards
    jevref.register_family(__import__("matcher").FAMILY)

    model = jevref.load(folder)
    assert (model.info.family, model.info.packed) == ("matcher", True)
    assert model.info.settings.temperature["noul"] == 2
    assert jevref_export.export(folder, tmp_path / "out", fixtures="quick").written == ["fp32"]


@pytest.mark.parametrize("page", ["README.md", "docs/deciding.md"])
def test_the_python_examples_run(checkpoint, monkeypatch, page):
    load = jevref.load
    monkeypatch.setattr(jevref, "load", lambda _, **options: load(checkpoint("bart"), **options))
    names = {}
    exec("\n".join(python_blocks(page)), names)
    assert names["result"].answers


def test_every_link_resolves_and_every_family_has_a_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)
    assert {page.stem for page in PAGES if page.parent.name == "families"} == set(
        families._registry()
    )
