import json
import shutil

import pytest
import torch

import jevref
import tiny

LEVELS = [jevref.Score("How?", list("abcde")), jevref.Choice("Which?", list("abcde"))]


def test_offsets_apply_to_scores_alone_and_only_if_the_manifest_names_them(copy_of, decider):
    folder = copy_of("decision2")
    tiny.edit_json(folder / "MODEL_MANIFEST.json", score_bias=None)
    shifted, bare = (
        model.decide("s", LEVELS).answers for model in (decider("decision2"), jevref.load(folder))
    )
    moved = [shifted["0"].logits[key] - bare["0"].logits[key] for key in "01234"]
    assert moved == pytest.approx([0.21, 0.53, 0.08, -0.35, -0.47], abs=1e-5)
    assert shifted["1"] == bare["1"]


@pytest.mark.parametrize("named", ["fitted.json", {"file": "fitted.json"}])
def test_a_calibration_file_that_the_manifest_names_applies(copy_of, decider, named):
    folder = copy_of("decision2")
    temperatures = {"choice": 2.0, "score": 3.0, "noul": 4.0}
    (folder / "fitted.json").write_text(json.dumps({"temperature_by_type": temperatures}))
    tiny.edit_json(folder / "MODEL_MANIFEST.json", calibration=named)
    wanted = jevref.load(tiny.CONFORMANCE / "decision2/checkpoint", temperature=temperatures)
    assert jevref.load(folder).decide("s", LEVELS).answers == wanted.decide("s", LEVELS).answers
    assert wanted.decide("s", LEVELS).answers != decider("decision2").decide("s", LEVELS).answers


def test_the_adapter_profile_takes_its_base_from_the_manifest(copy_of, checkpoint, decider):
    folder = copy_of("decision2")
    shutil.rmtree(folder / "backbone")
    shutil.copytree(checkpoint("kev") / "base", folder / "base")
    shutil.copytree(checkpoint("kev"), folder / "adapter")
    tiny.edit_json(folder / "MODEL_MANIFEST.json", profile="qwen-adapter", base={"repo_id": "base"})
    torsos = (model.module.torso.state_dict() for model in (jevref.load(folder), decider("kev")))
    torch.testing.assert_close(*torsos)
