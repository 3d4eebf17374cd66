"""`export`: load, trace, fit each precision, gate, publish."""

import gc
import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import onnx_ir as ir

from jevref.checkpoint import Checkpoint
from jevref.decider import Decider
from jevref.errors import CheckpointError, JevrefError
from jevref.exports import open_export
from jevref.loading import Model, load, read_temperatures
from jevref.manifest import Graph, Manifest, Source, sha256_of
from jevref_export import card, graphs
from jevref_export.calibration import digest_of, load_calibration
from jevref_export.fitting import Fitter
from jevref_export.folder import Destination
from jevref_export.loops import lower_loops
from jevref_export.precisions import BY_NAME
from jevref_export.recipe import Recipe
from jevref_export.targets import NativeTarget, Target
from jevref_export.web import WebTarget
from jevref_verify.compare import Comparison
from jevref_verify.environment import versions
from jevref_verify.fixtures import Fixture, Fixtures, load_fixtures
from jevref_verify.gate import gate, run_reference
from jevref_verify.limits import Overrides
from jevref_verify.reports import Report
from jevref_verify.sides import Side

logger = logging.getLogger("jevref")


@dataclass(frozen=True)
class Outcome:
    """True only if every graph that was asked for was written."""

    written: list[str]
    withheld: list[str]
    report: Report | None  # None if the gate was not run

    def __bool__(self) -> bool:
        return not self.withheld


def export(
    model: Model | None,
    output: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    target: str | None = None,
    split: bool | None = None,
    text_only: bool | None = None,
    temperatures: str | os.PathLike[str] | None = None,
    precisions: Sequence[str] | None = None,
    calibration: Fixtures | None = None,
    max_raised: float | None = None,
    verify: bool = True,
    fixtures: Fixtures | None = None,
    probes: bool = True,
    limits: Overrides | None = None,
    licence: str | None = None,
    family: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    base: Model | None = None,
) -> Outcome:
    """Write the graphs of a checkpoint that pass the gate to a self-contained folder.

    An earlier export in `output` is replaced only if every new graph passes.

    Args:
        config: A YAML recipe, or an earlier export to replay. The other arguments override it,
            and `model` may be None.
        target: "native" (the default), or "web" for the family's published layout.
        split: For the web, Laya's or Vega's layout in parts.
        text_only: Leave out a checkpoint's vision tower.
        temperatures: A file from `jevref calibrate`, whose temperatures the export then has.
        precisions: Any of "fp32" (the default), "fp16", "int8", "q8", "q4" and "q4f16".
        calibration: Requests to fit the precisions below fp32 on; by default the bundled ones.
        max_raised: The share of the weights that may get a higher precision; 0.15 by default.
        verify: False skips the gate, and marks the graphs unverified.
        fixtures, probes, limits: As for `jevref_verify.verify`.
        licence: The hub's id of the source's licence, where its card does not give it.
        family, revision, subfolder, base: As for `jevref.load`.

    Raises:
        JevrefError: The export cannot be made. `output` is then as it was.
    """
    found_by = {"family": family, "revision": revision, "subfolder": subfolder, "base": base}
    fitted_by = {"precisions": precisions, "calibration": calibration, "max_raised": max_raised}
    gated_by = {"fixtures": fixtures, "limits": limits}
    laid_out = {
        "target": target,
        "split": split,
        "text_only": text_only,
        "temperatures": temperatures,
    }
    recipe = Recipe.gather(
        config,
        {"model": model, "licence": licence, **found_by, **laid_out, **fitted_by, **gated_by},
    )
    fitted = list(recipe.allowed) != ["fp32"]
    if calibration is not None and not fitted:
        raise JevrefError("fp32 needs no calibration requests. Add a precision, or drop them.")
    gate_requests = load_fixtures(recipe.fixtures)  # without the gate too: a later one will run
    requests = load_calibration(recipe, gate_requests) if fitted else []
    digest = digest_of(requests)
    destination = Destination(Path(output))
    checkpoint = _open_source(recipe, destination)
    if isinstance(recipe.temperatures, str):
        read = read_temperatures(checkpoint, recipe.temperatures)
        recipe = recipe.model_copy(update={"temperatures": read})

    logger.info("Loading %s", checkpoint)
    options = recipe.model_dump(include=set(found_by)) | {"revision": checkpoint.revision}
    source = Side(recipe.model, options | {"temperature": recipe.temperatures})
    with source.opened() as decider, destination.draft() as draft:
        form = _target(decider, checkpoint, recipe)
        if form.vision and fitted and not any(one.get("images") for one in requests):
            requests += import_module("jevref_verify.pictures").image_requests(decider, seed=1)
        manifest = _manifest(decider, checkpoint, recipe, form)
        destination.require_free(manifest.files(manifest.graphs))
        weights = sum(parameter.numel() for parameter in decider.module.parameters())
        destination.require_space(
            weights * sum(BY_NAME[n].bytes_per_weight for n in manifest.graphs)
        )
        _write_graphs(draft, manifest, decider, form, recipe, requests, digest)
        report = None
        if verify:
            gc.collect()  # the traced graphs are cyclic, and hold the weights
            reference = run_reference(source, decider, gate_requests, probes, bool(form.vision))
            decider.close()  # a large model and its graph may not fit in memory together
            sides = {name: Side(draft, {"precision": name}) for name in manifest.graphs}
            report = gate(reference, sides, recipe.limits)
            report.export = str(output)
        return _publish(manifest, report, draft, destination, checkpoint, form)


def _target(decider: Decider, source: Checkpoint, recipe: Recipe) -> Target:
    if any(name.endswith(".experts") for name, _ in decider.module.named_modules()):
        raise CheckpointError(
            f"{source} is a mixture of experts, which cannot be exported. Run it in torch."
        )
    if recipe.target == "web":
        return WebTarget(decider, source, recipe.split)
    return NativeTarget(decider, recipe.text_only)


def _open_source(recipe: Recipe, destination: Destination) -> Checkpoint:
    source = Checkpoint.open(recipe.model, recipe.revision, recipe.subfolder or "")
    if open_export(source):
        raise CheckpointError(f"{source} is an export already. Give its source checkpoint.")
    if destination.path.is_relative_to(source.root.resolve()):
        raise JevrefError(f"{destination.output} is inside the checkpoint. Write somewhere else.")
    return source


def _manifest(decider: Decider, checkpoint: Checkpoint, recipe: Recipe, form: Target) -> Manifest:
    source = Source.of(
        checkpoint,
        base=recipe.base and Checkpoint.open(recipe.base).label,
        licence=(recipe.licence or card.licence_of(checkpoint)).lower(),
    )
    return Manifest(
        family=decider.info.family,
        torso=decider.info.torso,
        source=source,
        versions=versions(),
        settings=decider.info.settings.model_dump(
            mode="json", exclude=None if form.vision else {"vision"}
        ),
        layout=form.layout,
        web=form.web,
        window=decider.info.window,
        graphs={name: form.files(name) for name in recipe.allowed},
    )


def _write_graphs(
    draft: Path,
    manifest: Manifest,
    decider: Decider,
    form: Target,
    recipe: Recipe,
    requests: Sequence[Fixture],
    digest: str,
) -> None:
    (draft / manifest.tokenizer_file).parent.mkdir(exist_ok=True)
    (draft / manifest.tokenizer_file).write_bytes(decider.tokenizer.definition.encode())
    form.write_side_files(draft)
    manifest.write(draft)  # from here on the draft loads like any export
    logger.info("Tracing the %s network on %s", manifest.family, manifest.torso)
    traced, fitter = form.trace(), None

    def write(graph: Graph, name: str, model: ir.Model) -> None:
        lower_loops(model)
        part = graph.by_part[name]
        weights = next((draft / file for file in part.weights), None)
        graphs.save(form.finished(name, model), draft / part.file, weights)

    for name in form.exact_parts:
        write(next(iter(manifest.graphs.values())), name, traced.pop(name))
    for name, graph in manifest.graphs.items():
        logger.info("Building %s", name)
        graph.recipe = recipe.model_dump(include={"limits", "temperatures"}, exclude_defaults=True)
        if name == "fp32":
            for part, model in traced.items():
                write(graph, part, model.clone())
            continue
        fitter = fitter or Fitter(
            traced, decider, requests, [*map(BY_NAME.__getitem__, manifest.graphs)]
        )
        graph.recipe |= {"calibration_sha256": digest, "max_raised": recipe.max_raised}
        graph.recipe |= fitter.fit(
            BY_NAME[name],
            recipe,
            write=partial(write, graph),
            load=partial(load, draft, precision=name),
        )


def _publish(
    manifest: Manifest,
    report: Report | None,
    draft: Path,
    destination: Destination,
    source: Checkpoint,
    form: Target,
) -> Outcome:
    withheld = []
    for precision, comparison in report.graphs.items() if report is not None else ():
        graph = manifest.graphs[precision]
        if comparison.passed:
            graph.status, graph.gate = "passed", comparison.to_dict()
        else:
            logger.warning(
                "%s failed the gate, and is withheld.%s", precision, _how_near(comparison, graph)
            )
            withheld.append(precision)
            del manifest.graphs[precision]
            for file in set(graph.files).difference(manifest.files(manifest.graphs)):
                (draft / file).unlink()
    if withheld and (destination.previous or not manifest.graphs):
        logger.warning("Nothing was written, and %s is as it was.", destination.output)
        return Outcome([], [*manifest.graphs, *withheld], report)

    form.describe_graphs(draft, manifest)
    licences = [file for file in card.LICENCE_FILES if source.has(file)]
    licences = [file for file in licences if not destination.holds_users(file)]
    for file in licences:
        shutil.copyfile(source.path(file), draft / file)
    files = manifest.files(manifest.graphs) + licences
    manifest.sha256 = {file: sha256_of(draft / file) for file in files}
    manifest.write(draft)
    card.write_card(draft, manifest, report, destination.path, destination.previous)
    destination.publish(draft)
    note = " (unverified)" if report is None else ""
    logger.info("Wrote %s%s to %s", ", ".join(manifest.graphs), note, destination.output)
    return Outcome(list(manifest.graphs), withheld, report)


def _how_near(comparison: Comparison, graph: Graph) -> str:
    if not (comparison.drift and comparison.exceeded):
        return ""
    excess = comparison.drift.ratio_to(comparison.limits)
    nearness = f" Its drift ({comparison.drift}) is {excess:.2f} times what its limits allow"
    if "raised" not in graph.recipe:
        return f"{nearness}."
    return (
        f"{nearness}, with {graph.recipe['raised_share']:.1%} of the weights raised. Allow more "
        "with --max-raised, or give --calibration requests like the gate's."
    )
