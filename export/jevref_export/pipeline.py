"""`export`: load, trace, quantise, gate, publish."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import onnx_ir as ir

from jevref.checkpoint import Checkpoint
from jevref.decider import Decider
from jevref.errors import CheckpointError, JevrefError
from jevref.loading import Model, load
from jevref.manifest import (
    MANIFEST_FILE,
    PRECISIONS,
    TOKENIZER_FILE,
    Graph,
    Manifest,
    Source,
    sha256_of,
)
from jevref_export import graphs
from jevref_export.calibration import load_calibration
from jevref_export.folder import Destination
from jevref_export.int8.search import fit_int8
from jevref_export.loops import lower_loops
from jevref_export.trace import trace
from jevref_verify.compare import Comparison, Reference
from jevref_verify.fixtures import Fixture, Fixtures, load_fixtures
from jevref_verify.limits import Drift, Overrides, limits_for
from jevref_verify.report import Report

logger = logging.getLogger("jevref")

_RECORDED_VERSIONS = ("jevref", "torch", "transformers", "tokenizers", "onnxscript", "onnxruntime")
_BYTES_PER_WEIGHT = {"fp32": 4, "int8": 1}


@dataclass(frozen=True)
class Outcome:
    """True only if every graph that was asked for was written."""

    written: list[str]
    withheld: list[str]
    report: Report | None  # None if the gate was not run

    def __bool__(self) -> bool:
        return not self.withheld


def export(
    model: Model,
    output: str | os.PathLike[str],
    *,
    precisions: Sequence[str] = ("fp32",),
    calibration: Fixtures | None = None,
    max_raised: float = 0.15,
    verify: bool = True,
    fixtures: Fixtures = "standard",
    limits: Overrides | None = None,
    family: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Outcome:
    """Write the graphs of a checkpoint that pass the gate to a self-contained folder.

    An earlier export in `output` is replaced only if every new graph passes.

    Args:
        precisions: Any of "fp32" and "int8".
        calibration: Requests to calibrate int8 on; by default the bundled ones.
        max_raised: The share of int8's weights that may stay in fp32 to meet the limits.
        verify: False skips the gate, and marks the graphs unverified.
        fixtures, limits: As for `jevref_verify.verify`.
        family, revision, subfolder: As for `jevref.load`.

    Raises:
        JevrefError: The export cannot be made. `output` is then as it was.
    """
    allowed = {precision: limits_for(precision, limits) for precision in _checked(precisions)}
    if not 0 <= max_raised < 1:
        raise JevrefError(f"max_raised is {max_raised}. Give a share from 0 up to, but not, 1.")
    if calibration is not None and "int8" not in allowed:
        raise JevrefError("Calibration requests are for int8. Add that precision, or drop them.")
    gate_requests = load_fixtures(fixtures) if verify else []
    requests = load_calibration(calibration, gate_requests) if "int8" in allowed else []
    planned = {precision: _graph_files(precision) for precision in allowed}
    destination = Destination(Path(output), _files(planned))
    source = _open_source(model, revision, subfolder, destination)

    logger.info("Loading %s", source)
    decider = load(model, family=family, revision=source.revision, subfolder=subfolder)
    weights = sum(parameter.numel() for parameter in decider.module.parameters())
    destination.require_space(weights * sum(_BYTES_PER_WEIGHT[name] for name in allowed))
    manifest = _manifest(decider, source, planned)

    with destination.draft() as draft:
        (draft / TOKENIZER_FILE).write_bytes(decider.tokenizer.definition.encode())
        manifest.write(draft)  # from here on the draft loads like any export
        logger.info("Tracing the %s network on %s", manifest.family, manifest.torso)
        traced = trace(decider)

        def write(precision: str, graph: ir.Model) -> None:
            lower_loops(graph)
            graphs.save(graph, draft / planned[precision].file, draft / planned[precision].weights)

        def try_int8(graph: ir.Model) -> Decider:
            write("int8", graph)
            return load(draft, precision="int8")

        if "fp32" in allowed:
            write("fp32", traced.clone())
        if "int8" in allowed:
            recipe = fit_int8(traced, decider, requests, allowed["int8"], max_raised, try_int8)
            manifest.graphs["int8"].recipe = recipe
        report = None
        if verify:
            report = Report(str(model), str(output), _gate(decider, draft, gate_requests, allowed))
        return _publish(manifest, report, draft, destination)


def _checked(precisions: Sequence[str]) -> list[str]:
    if not precisions or any(precision not in PRECISIONS for precision in precisions):
        raise JevrefError(f"precision is {precisions!r}. List any of: {', '.join(PRECISIONS)}.")
    return [precision for precision in PRECISIONS if precision in precisions]


def _graph_files(precision: str) -> Graph:
    file = "onnx/model.onnx" if precision == "fp32" else f"onnx/model_{precision}.onnx"
    return Graph(file=file, weights=f"{file}_data")


def _files(graphs: dict[str, Graph]) -> list[str]:
    return [TOKENIZER_FILE, *(file for one in graphs.values() for file in (one.file, one.weights))]


def _open_source(
    model: Model, revision: str | None, subfolder: str | None, destination: Destination
) -> Checkpoint:
    source = Checkpoint.open(model, revision, subfolder or "")
    if source.has(MANIFEST_FILE):
        raise CheckpointError(f"{source} is an export already. Give its source checkpoint.")
    if destination.path.is_relative_to(source.root.resolve()):
        raise JevrefError(f"{destination.output} is inside the checkpoint. Write somewhere else.")
    return source


def _manifest(decider: Decider, source: Checkpoint, planned: dict[str, Graph]) -> Manifest:
    return Manifest(
        family=decider.info.family,
        torso=decider.info.torso,
        source=Source(model=source.label, revision=source.revision, subfolder=source.subfolder),
        versions={package: version(package) for package in _RECORDED_VERSIONS},
        settings=decider.info.settings.model_dump(mode="json"),
        layout=decider.backend.layout,
        graphs=planned,
    )


def _gate(
    decider: Decider, draft: Path, fixtures: Sequence[Fixture], limits: dict[str, Drift]
) -> dict[str, Comparison]:
    reference = Reference.run(decider, fixtures)
    comparisons = {}
    for precision, allowed in limits.items():
        with load(draft, precision=precision) as exported:
            comparisons[precision] = reference.compare(exported, allowed)
    return comparisons


def _publish(
    manifest: Manifest, report: Report | None, draft: Path, destination: Destination
) -> Outcome:
    withheld = []
    for precision, comparison in report.graphs.items() if report is not None else ():
        graph = manifest.graphs[precision]
        if comparison.passed:
            graph.status, graph.gate = "passed", comparison.to_dict()
        else:
            logger.warning("%s failed the gate, and is withheld.", precision)
            withheld.append(precision)
            del manifest.graphs[precision]
            (draft / graph.file).unlink()
            (draft / graph.weights).unlink()
    if withheld and (destination.previous or not manifest.graphs):
        logger.warning("Nothing was written, and %s is as it was.", destination.output)
        return Outcome([], [*manifest.graphs, *withheld], report)

    manifest.sha256 = {file: sha256_of(draft / file) for file in _files(manifest.graphs)}
    manifest.write(draft)
    destination.publish(draft)
    note = " (unverified)" if report is None else ""
    logger.info("Wrote %s%s to %s", " and ".join(manifest.graphs), note, destination.output)
    return Outcome(list(manifest.graphs), withheld, report)
