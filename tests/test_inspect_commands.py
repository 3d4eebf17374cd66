import re
import subprocess
import sys
from pathlib import Path

import pytest

import tiny
from jevref.families import _registry
from jevref.manifest import PRECISIONS

CHECK_PUBLISHED = Path(__file__).parents[1] / "scripts" / "check_published.py"


def test_models_lists_every_family_and_each_alias_pins_a_commit(run):
    listed = run("models").records
    assert {one["family"] for one in listed} == set(_registry())
    aliases = [one for one in listed if one["alias"]]
    assert len({one["alias"] for one in aliases}) == len(aliases)
    assert all(re.fullmatch("[0-9a-f]{40}", one["revision"]) for one in aliases)
    assert len(run("models", "--family", "laya").records) == 3


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_info_needs_none_of_the_torsos_weights(run, copy_of, decider, name):
    folder = copy_of(name)
    for file in folder.rglob("model*.safetensors"):
        file.unlink()
    [facts] = run("info", folder).records
    info = decider(name).info
    shown = [facts[key]["value"] for key in ("family", "torso", "max_length", "temperature")]
    assert shown == [info.family, info.torso, info.settings.max_length, info.settings.temperature]


def test_info_says_where_each_setting_came_from(run, copy_of, exported):
    folder = copy_of("laya")
    (folder / "rl_agent_config.json").write_text('{"max_len": 300}')
    [facts] = run("info", folder).records
    assert facts["max_length"] == {"value": 300, "origin": "rl_agent_config.json: max_len"}
    assert facts["head_max_length"]["origin"].startswith("the default")
    [facts] = run("info", exported("kev")).records
    assert facts["temperature"]["origin"] == "head.pt: temperature"
    assert facts["graphs"]["value"] == dict.fromkeys(PRECISIONS, "unverified")


def test_the_check_of_published_models_fails_on_nonsense_and_on_nothing(checkpoint):
    def status(model):
        return subprocess.run(
            [sys.executable, CHECK_PUBLISHED, model], capture_output=True
        ).returncode

    assert (status(checkpoint("open-jev")), status("./absent")) == (1, 2)
