import pytest

import jevref
import random_checkpoint
import random_parts
import tiny
from jevref import families

NARROW = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
NARROW_BART = {"d_model": 64, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}


def test_every_family_has_a_writer():
    assert set(random_checkpoint.FAMILIES) == set(families._registry())


@pytest.mark.parametrize(
    ("family", "torso"),
    [(family, torsos[0]) for family, (_, torsos) in random_checkpoint.FAMILIES.items()]
    + [("strands", "gemma4-e2b")],
)
def test_a_random_checkpoint_is_detected_and_answers(tmp_path, monkeypatch, family, torso):
    sizes = random_parts.TORSOS[torso]
    narrow = NARROW_BART if torso == "bart-large" else NARROW
    heads = {"num_key_value_heads": 1} if "num_key_value_heads" in sizes else {}
    monkeypatch.setitem(random_parts.TORSOS, torso, sizes | narrow | heads)
    flags = ["--torso", torso, "--layers", "5", "--vocabulary", "1"]
    random_checkpoint.main([family, str(tmp_path / "model"), *flags])
    model = jevref.load(tmp_path / "model")
    assert model.info.family == family
    assert 0 < model.decide("It is late.", tiny.NOUL).answers["q"].noul < 1
