"""Exports in the published layouts, and graphs in those layouts that others made."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import jevref
import jevref_export
import jevref_verify
import plant
import tiny
from jevref_export.web import fit_in_browser
from published_graphs import SHEETS, TOKENIZER
from test_conformance import cases, check

EXPORTS = [*SHEETS, "vega-u"]


@pytest.fixture(scope="session")
def bare(for_web, tmp_path_factory):
    """A web export without its jevref.json."""
    copies = {}

    def copy(name):
        if name not in copies:
            copies[name] = tiny.copy_folder(for_web(name), tmp_path_factory.mktemp("bare"))
            (copies[name] / "jevref.json").unlink()
        return copies[name]

    return copy


def as_others_make_it(folder, file):
    content = json.loads((folder / file).read_text())
    del content["jevref"]
    (folder / file).write_text(json.dumps(content))


@pytest.mark.parametrize("name", EXPORTS)
def test_the_fp32_export_answers_as_the_maker_does_with_or_without_its_manifest(
    for_web, bare, name, caplog
):
    for folder in (for_web(name), bare(name)):
        deciders = {}
        for _, case in (one.values for one in cases([name.split()[0]])):
            key = json.dumps(options := case.get("options", {}))
            deciders[key] = deciders.get(key) or jevref.load(folder, **options)
            check(deciders[key], case)
    assert "published defaults" not in caplog.text


@pytest.mark.parametrize("name", EXPORTS)
def test_no_setting_is_lost_with_the_manifest(decider, bare, name):
    got, wanted = (
        one.info.settings.model_dump(exclude={"origins", "vision"})
        for one in (jevref.load(bare(name)), decider(name.split()[0]))
    )
    assert got == wanted


@pytest.mark.parametrize("name", SHEETS)
def test_names_types_and_shapes_are_the_published_ones(for_web, name):
    files, graphs = SHEETS[name]
    inside = files[0].rpartition("/")[0] if "/" in files[0] else ""
    for file in [*files, *(f"{inside}/{one}".lstrip("/") for one in TOKENIZER)]:
        assert (for_web(name) / file).is_file(), file
    for file, signature in graphs.items():
        onnx.checker.check_model(for_web(name) / file, full_check=True)
        session = onnxruntime.InferenceSession(for_web(name) / file)
        for values, listed in zip(
            (session.get_inputs(), session.get_outputs()), signature.split("->"), strict=True
        ):
            wanted = {}
            for key, spec in zip(listed.split()[::2], listed.split()[1::2], strict=True):
                kind, axes = spec.rstrip("]").split("[")
                wanted[key] = (
                    f"tensor({kind})",
                    [int(a) if a.isdigit() else None for a in axes.split(",")],
                )
            got = {
                v.name: (v.type, [s if isinstance(s, int) else None for s in v.shape])
                for v in values
            }
            assert got == wanted, file


@pytest.mark.parametrize("name", EXPORTS)
def test_no_length_or_count_is_frozen_and_padding_changes_nothing(decider, for_web, name):
    requests = tiny.random_requests(8, seed=31, words=120)
    requests += [{"state": "x" * n, "questions": tiny.NOUL} for n in (0, 100, 700)]
    requests.append({"state": "s", "questions": [jevref.Choice("?", list(map(str, range(17))))]})
    model, wanted = jevref.load(for_web(name)), list(decider(name.split()[0]).decide_many(requests))
    tiny.assert_same_answers([model.decide(**request) for request in requests], wanted, 1e-4)
    # All in one batch, however much padding that takes.
    rows = [row for request in requests for row in model.plan(request)[1].rows]
    for row, line in zip(rows, model.backend.run_rows(rows), strict=True):
        alone = model.backend.run_rows([row])[0]["logits"]
        np.testing.assert_allclose(line["logits"][: len(alone)], alone, atol=2e-3, rtol=1e-4)


def test_the_pointer_signature_takes_either_padding_of_its_positions(for_web):
    session = onnxruntime.InferenceSession(for_web("strands") / "onnx/model.onnx")
    feeds = {
        "input_ids": np.arange(9, 33).reshape(2, 12),
        "attention_mask": np.ones((2, 12), np.int64),
    }
    feeds["answer_pos"] = np.array([11, 11])
    logits = [
        session.run(None, feeds | {"option_pos": np.array([[3, 5, 7], [4, 6, pad]])})[0]
        for pad in (0, -1)
    ]
    np.testing.assert_array_equal(*logits)


@pytest.mark.parametrize("mode", ["on", "off"])
def test_vegas_adapter_modes_reach_its_engine_graph(decider, for_web, mode):
    requests = tiny.random_requests(4, seed=32)
    got = jevref.load(for_web("vega"), adapters=mode).decide_many(requests)
    tiny.assert_same_answers(got, decider("vega", adapters=mode).decide_many(requests), 1e-4)


@pytest.mark.parametrize(
    ("name", "file", "words"),
    [
        ("kev", "config.json", "temperature = "),
        ("decision2", "config.json", "max_length = 8192"),
        ("julia", "julia_config.json", "head_max_length = 256"),
        ("bekko", "onnx_browser/manifest.json", "max_length = 7999"),
    ],
)
def test_what_others_side_files_lack_takes_the_published_default_and_says_so(
    bare, tmp_path, caplog, name, file, words
):
    as_others_make_it(folder := tiny.copy_folder(bare(name), tmp_path), file)
    if name == "julia":
        (folder / file).unlink()  # the maker's export has no such file
    assert jevref.load(folder).info.family == name
    assert words in caplog.text


def test_the_gate_judges_a_graph_that_somebody_else_made(run, checkpoint, decider, tmp_path):
    """transformers' own forward on padded rows, traced by the stock exporter."""

    class Theirs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            network = jevref.load(checkpoint("decision2"), plain=True).module
            self.model, self.head = network.torso.model, network.head

        def forward(self, input_ids, attention_mask, answer_pos, option_pos):
            hidden = self.model(
                input_ids=input_ids, attention_mask=attention_mask
            ).last_hidden_state
            rows = torch.arange(hidden.shape[0])[:, None]
            return self.head(hidden[rows, answer_pos[:, None]], hidden[rows, option_pos])

    (tmp_path / "onnx").mkdir()
    example = (
        torch.ones(2, 9).long(),
        torch.ones(2, 9).long(),
        torch.ones(2).long(),
        torch.ones(2, 3).long(),
    )
    axes = [dict.fromkeys(range(one.ndim), torch.export.Dim.DYNAMIC) for one in example]
    torch.onnx.export(
        Theirs().eval(),
        example,
        tmp_path / "onnx/model_quantized.onnx",
        dynamic_shapes=axes,
        output_names=["logits"],
        optimize=False,
        verbose=False,
    )
    shutil.copy(checkpoint("decision2") / "tokenizer.json", tmp_path)
    settings = decider("decision2").info.settings

    def verify(**block):
        (tmp_path / "config.json").write_text(json.dumps({"decision2": block}))
        flags = "--fixtures", tiny.write_lines(tmp_path / "fixtures.jsonl", requests), "--no-probes"
        return run("verify", checkpoint("decision2"), tmp_path, *flags, "--max-worst", 1e-4)

    levels = [str(level) for level in range(next(iter(settings.score_offsets)))]
    requests = [
        *tiny.random_requests(4, seed=33),
        {"state": "s", "questions": {"q": jevref.Score("?", levels).to_dict()}},
    ]
    done = verify(score_bias=settings.score_offsets)
    assert (done.status, done.records[0]["precision"]) == (
        0,
        "q8",
    ) and "published defaults" in done.stderr
    assert verify().status == 1


def test_a_checkpoint_that_also_holds_web_graphs_runs_them_only_if_asked(
    checkpoint, bare, tmp_path
):
    folder = tiny.copy_folder(checkpoint("bekko"), tmp_path)
    shutil.copytree(bare("bekko") / "onnx_browser", folder / "onnx_browser")
    ways = [{}, {"precision": "fp32"}, {"subfolder": "onnx_browser"}]
    assert [jevref.load(folder, **way).info.backend for way in ways] == [
        "torch",
        "onnxruntime",
        "onnxruntime",
    ]
    manifest = json.loads((folder / "onnx_browser/manifest.json").read_text())
    assert (
        manifest["model_bytes"] == (folder / "onnx_browser" / manifest["model_file"]).stat().st_size
    )


def test_an_edited_side_file_fails_the_gate(checkpoint, for_web, tmp_path):
    folder = tiny.copy_folder(for_web("strands"), tmp_path)
    tiny.edit_json(folder / "strands_decider_config.json", temperature_by_kind={"noul": 3})
    for words in ("is not the file", "worst is"):
        report = jevref_verify.verify(
            checkpoint("strands"), folder, precisions=["fp32"], fixtures="quick", probes=False
        )
        assert words in " ".join(report.graphs["fp32"].failures)
        (folder / "jevref.json").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("kev-qwen35", [], "Kev on Qwen3.5"),
        ("autotrust", [], "no published layout"),
        ("kev", ["--split"], "These have: laya, vega"),
    ],
)
def test_what_no_signature_can_carry_is_refused(run, checkpoint, tmp_path, name, flags, words):
    run(
        "export", checkpoint(name), "--output", tmp_path / "out", "--target", "web", *flags
    ).assert_could_not_run(words)
    assert not list(tmp_path.iterdir())


def test_a_web_export_is_gated_and_withholds_only_its_own_files(checkpoint, tmp_path):
    options = {
        "calibration": tiny.random_requests(6, seed=12),
        "max_raised": 0,
        "fixtures": "quick",
    }
    outcome = jevref_export.export(
        checkpoint("decision3"),
        tmp_path / "out",
        target="web",
        precisions=["fp32", "q4"],
        limits={"worst": 1e-4},
        **options,
    )
    assert (outcome.written, outcome.withheld) == (["fp32"], ["q4"])
    assert sorted(path.name for path in (tmp_path / "out/onnx").glob("*.onnx")) == [
        "readout.onnx",
        "torso.onnx",
    ]


def test_export_says_what_a_browser_cannot_hold():
    assert fit_in_browser("int8", [10**6, 900 * 10**6]) is None
    assert "will not fit WebAssembly" in fit_in_browser("fp16", [10**6, 1350 * 10**6])
    assert "at most 2.1 GB" in fit_in_browser("fp32", [10**6, 3 * 10**9])
    assert "needs WebGPU" in fit_in_browser("q4f16", [10**6])


@pytest.mark.browser
@pytest.mark.parametrize("name", SHEETS)
def test_fp32_and_8_bits_pass_the_gate_in_chromium(checkpoint, for_web, name):
    report = jevref_verify.verify(
        checkpoint(name.split()[0]), for_web(name), runtime="web", fixtures="quick"
    )
    assert [graph.failures for graph in report.graphs.values()] == [[], []]
    assert all("onnxruntime-web" in device for device in report.devices.values())


@pytest.mark.browser
def test_every_precision_runs_in_chromium_as_it_does_natively(exported):
    for precision in ("fp16", "int8", "q4", "q4f16"):
        options = {"precisions": [precision], "reference_precision": precision, "probes": False}
        assert jevref_verify.verify(
            exported("kev-qwen35"),
            exported("kev-qwen35"),
            runtime="web",
            fixtures="quick",
            **options,
        ), precision


@pytest.mark.browser
def test_a_planted_fault_fails_in_chromium(run, checkpoint, exported, tmp_path):
    plant.scale_weight(
        folder := tiny.copy_folder(exported("kev"), tmp_path), "layers.1.mlp.up_proj", 1.05
    )
    done = run(
        "verify",
        checkpoint("kev"),
        folder,
        "--runtime",
        "web",
        "--precision",
        "fp32",
        "--fixtures",
        "quick",
        "--no-probes",
    )
    assert done.status == 1 and "onnxruntime-web" in done.stderr


def test_without_a_browser_or_node_it_says_what_to_install(
    run, checkpoint, exported, tmp_path, monkeypatch
):
    folder = exported("kev")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for browser, words in [("absent", "Install Chromium"), ("/bin/sh", "Install Node.js")]:
        monkeypatch.setenv("JEVREF_BROWSER", browser)
        run("verify", checkpoint("kev"), folder, "--runtime", "web").assert_could_not_run(words)
