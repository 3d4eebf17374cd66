"""Recipes, their replay, and the model card."""

import json
from pathlib import Path

import huggingface_hub
import pytest

import jevref_export
import tiny
from jevref.catalogue import catalogue
from jevref_export.recipe import Recipe

CONFIGS = sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))


def test_every_small_published_checkpoint_has_a_valid_recipe():
    recipes = [Recipe.gather(path, {}) for path in CONFIGS]
    small = {
        (one.repository, one.revision or None)
        for one in catalogue()
        if one.parameters.endswith("M") or float(one.parameters.strip("EB")) < 5
    }
    assert {(recipe.model, recipe.revision) for recipe in recipes} == small
    assert all("int8" in recipe.allowed for recipe in recipes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_a_recipe_and_its_paths_start_from_it(tmp_path, encoding):
    lines = ["model: a/b", "revision: abc", "precisions: q4, int8", "calibration: mine.jsonl"]
    lines += ["limits: {mean: 1e-2, worst: 0.5}", "licence:"]
    (tmp_path / "r.yaml").write_bytes("\r\n".join(lines).encode(encoding))
    recipe = Recipe.gather(tmp_path / "r.yaml", {"limits": {"worst": 0.4, "p95": None}})
    assert (list(recipe.allowed), recipe.limits) == (["int8", "q4"], {"mean": 0.01, "worst": 0.4})
    assert (recipe.revision, recipe.calibration) == ("abc", str(tmp_path / "mine.jsonl"))
    other = Recipe.gather(tmp_path / "r.yaml", {"model": "c/d", "precisions": ["q8"]})
    assert (other.model, other.revision, other.precisions) == ("c/d", None, ["q8"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not a recipe"),
        ("model: [", "not valid YAML"),
        ("model: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("precisions: [int8]", "no model to export"),
        ("model: a/b\nprecision: int8", "Did you mean precisions?"),
        ("model: a/b\nprecisions: [int3]", "List any of"),
        ("model: a/b\nmax_raised: 15", "Give a share"),
        ("model: a/b\nlimits: {max: 1}", "no limit 'max'"),
        ("model: a/b\nrevision: 1234567", "revision: Input should be a valid string"),
        ("model: a/b\nfixtures: [1]", "as text"),
    ],
)
def test_a_bad_recipe_gets_one_message(run, tmp_path, text, words):
    (tmp_path / "r.yaml").write_text(text)
    done = run("export", "--config", tmp_path / "r.yaml", "--output", tmp_path / "out")
    done.assert_could_not_run(words)


def test_an_export_is_replayed_to_the_byte_without_a_search(run, checkpoint, tmp_path):
    tiny.write_lines(tmp_path / "mine.jsonl", tiny.random_requests(8, seed=21))
    recipe = {"model": str(checkpoint("kev")), "calibration": "mine.jsonl"}
    recipe |= {"precisions": ["int8", "q4"], "limits": {"mean": 1e-3}}
    (tmp_path / "r.yaml").write_text(json.dumps(recipe))

    def export(config, name, *flags):
        return run("export", "--config", config, "--output", tmp_path / name, "--no-verify", *flags)

    assert "weights raised" in export(tmp_path / "r.yaml", "a").stderr
    export(tmp_path / "a", "b", checkpoint("kev")).assert_could_not_run("other calibration")
    mine = ["--calibration", tmp_path / "mine.jsonl"]
    replayed = export(tmp_path / "a" / "jevref.json", "b", checkpoint("kev"), *mine)
    assert replayed.status == 0 and "weights raised" not in replayed.stderr
    first, second = (json.loads((tmp_path / name / "jevref.json").read_text()) for name in "ab")
    assert first["sha256"] == second["sha256"]
    for graph in first["graphs"].values():
        assert graph["recipe"]["raised"] and 0 < graph["recipe"]["raised_share"] <= 0.15


def test_the_card_has_source_licence_and_gate_and_keeps_what_the_user_adds(copy_of, tmp_path):
    source, card_file = copy_of("kev"), tmp_path / "out" / "README.md"
    (source / "README.md").write_text("---\r\nlicense: mit\r\n---\r\n# Kev")
    (source / "LICENSE").write_text("terms")
    outcome = jevref_export.export(source, tmp_path / "out", fixtures="quick")
    card = huggingface_hub.ModelCard.load(card_file)
    assert (card.data.license, card.data.base_model) == ("mit", None)
    assert f"{outcome.report.graphs['fp32'].drift.worst:.1e}" in card.text
    assert (tmp_path / "out" / "LICENSE").read_text() == "terms"

    card.data.language = "en"
    card_file.write_text(f"---\n{card.data.to_yaml()}\n---\nAbove.\n{card.text}\nBelow.\n")
    jevref_export.export(source, tmp_path / "out", verify=False, licence="apache-2.0")
    card = huggingface_hub.ModelCard.load(card_file)
    assert (card.data.license, card.data.language) == ("apache-2.0", "en")
    assert card.text.strip().startswith("Above.") and card.text.strip().endswith("Below.")
    assert "unverified" in card.text and "95th pct" not in card.text


@pytest.mark.hub
def test_the_card_of_a_hub_model_names_it_as_its_base(exported):
    card = huggingface_hub.ModelCard.load(exported("labels") / "README.md")
    base = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert (card.data.base_model, card.data.license) == (base, "apache-2.0")
