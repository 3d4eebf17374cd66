"""`verify`: runs the reference once, and judges each graph against it."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from jevref.decider import Decider
from jevref.errors import JevrefError
from jevref.extras import has_extra, require_extra
from jevref.files import write_aside
from jevref.loading import Model, load
from jevref_verify.fixtures import Fixture, Fixtures, load_fixtures
from jevref_verify.judge import judge
from jevref_verify.layers import find_parting
from jevref_verify.limits import Overrides, limits_for
from jevref_verify.reference import Reference, settings_of
from jevref_verify.reports import Report
from jevref_verify.sides import WEB, Options, Side, as_recorded, find_candidates

logger = logging.getLogger("jevref")

File = str | os.PathLike[str]


def verify(
    model: Model | Decider | None,
    export: Model | Decider | None = None,
    *,
    precisions: Sequence[str] | None = None,
    fixtures: Fixtures | None = None,
    probes: bool = True,
    limits: Overrides | None = None,
    baseline: File | None = None,
    save_baseline: File | None = None,
    layers: bool = False,
    reference_precision: str | None = None,
    dtype: str | None = None,
    runtime: str = "native",
    provider: str | None = None,
    device: str | None = None,
    family: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    base: Model | None = None,
) -> Report:
    """Compare the answers of `export` with those of `model`. Either may be a checkpoint, an
    export or a decider. The report is true only if every graph passes.

    Args:
        precisions: The graphs to check; by default all that the export has.
        fixtures: "standard" (the default), "quick", a file of requests, or a list of them.
        probes: Add requests that are built from the model's own limits.
        limits: Any of "mean", "p95" and "worst", in place of each precision's defaults.
        baseline: A file of the reference's answers, in place of `model`.
        save_baseline: Where to write such a file. `export` may then be None.
        layers: On failure, name the first layer at which the hidden states part.
        reference_precision: Which graph of `model` to run, if that is an export.
        runtime: "web" runs the graphs in onnxruntime-web, in headless Chromium.
        dtype, provider, device: How to run `export`, as for `jevref.load`.
        family, revision, subfolder, base: How to load `model`. Where it is the export's own
            source, the first three default to what the manifest records.

    Raises:
        JevrefError: Something is missing or unreadable, or there is nothing to compare.
    """
    if (model is None) == (baseline is None):
        raise JevrefError("Give either a model or a baseline as the reference.")
    if export is None and save_baseline is None:
        raise JevrefError("There is nothing to compare. Give an export, or save a baseline.")
    if baseline is not None and (fixtures is not None or save_baseline or layers or not probes):
        raise JevrefError(
            "A baseline holds its own requests and no layers, so fixtures, probes, layers and "
            "save_baseline do not apply. Leave them out, or give the model instead."
        )
    if runtime not in ("native", WEB):
        raise JevrefError(f"runtime is {runtime!r}. Use native or web.")
    if runtime == WEB and (provider or device or export is None or isinstance(export, Decider)):
        raise JevrefError("The web runtime takes an export by name, and no provider or device.")
    provider = WEB if runtime == WEB else provider
    stored = None if baseline is None else Reference.read(Path(baseline))
    requests = [] if stored else load_fixtures("standard" if fixtures is None else fixtures)

    found_by: Options = {
        "family": family,
        "revision": revision,
        "subfolder": subfolder,
        "base": base,
    }
    running = {"dtype": dtype, "provider": provider, "device": device}
    candidates: dict[str, Side] = {}
    manifest = None
    if export is not None:
        options = {**found_by, **running} if export == model else running
        candidates, manifest = find_candidates(export, precisions, options, family)
    for name in candidates:
        limits_for(name, limits)  # a bad limit is refused before any model runs
    if manifest and model is not None and not isinstance(model, Decider):
        found_by = as_recorded(model, manifest, found_by)
    images = bool(manifest.settings.get("vision")) if manifest else has_extra("images")
    source = None if model is None else Side(model, {**found_by, "precision": reference_precision})

    with write_aside(Path(save_baseline)) if save_baseline else nullcontext() as stream:
        if source:
            with source.opened() as decider:
                stored = run_reference(source, decider, requests, probes, images)
        assert stored is not None
        if stream:
            stored.write(stream)
    if save_baseline:
        logger.info("Saved %d outcomes of %s to %s", len(stored.cases), stored, save_baseline)

    report = gate(stored, candidates, limits, source if layers else None)
    report.notes += manifest.notes if manifest else []
    if (
        manifest
        and not manifest.made_up
        and stored.backend == "torch"
        and not manifest.source.is_same(stored.source)
    ):
        other = "another folder named " * (str(manifest.source) == str(stored.source))
        note = f"The export was made from {manifest.source}, not from {other}{stored.source}."
        report.notes.insert(0, note)
    return report


def run_reference(
    source: Side, decider: Decider, fixtures: Sequence[Fixture], probes: bool, images: bool
) -> Reference:
    """Code that both sides share could hide a fault, so probes are answered on the plain path.

    To make room for that, `decider` is closed unless it is the caller's own.
    """

    def plain() -> Decider:
        decider.close()
        return load(source.name, **source.options, plain=True)

    if images and decider.info.settings.vision and not any(one.get("images") for one in fixtures):
        require_extra("images", "Checking a vision tower")
        fixtures = [
            *fixtures,
            *import_module(f"{__package__}.pictures").image_requests(decider, seed=0),
        ]
    reloadable = decider.info.backend == "torch" and not isinstance(source.model, Decider)
    return Reference.run(
        decider, source.identify(), fixtures, probes, plain if reloadable else None
    )


def gate(
    reference: Reference,
    candidates: Mapping[str, Side],
    limits: Overrides | None,
    layers_of: Side | None = None,
) -> Report:
    """Judge each candidate, by precision. With `layers_of`, failures are traced to a layer."""
    report = Report(reference, next((side.name for side in candidates.values()), ""))
    for name, side in candidates.items():
        allowed = limits_for(name, limits, reference.precision)
        with side.opened() as decider:
            shared = reference if decider.info.settings.vision else reference.without_images()
            comparison = report.graphs[name] = judge(shared, decider, allowed)
            comparison.faults[:0] = side.faults
            report.devices[name] = f"{decider.info.backend} on {decider.info.device}"
            notes = _notes(reference, side, decider)
            report.notes += [note for note in notes if note not in report.notes]
            if layers_of and (worst := comparison.worst_requests):
                with layers_of.opened() as exact:
                    comparison.parting = find_parting(exact, decider, worst[0], allowed.worst)
    return report


def _notes(reference: Reference, side: Side, decider: Decider) -> list[str]:
    """What a reader of the verdict should know of the two sides."""
    info, settings = decider.info, settings_of(decider)
    notes = []
    if not info.settings.vision and reference.without_images() != reference:
        notes.append("The export reads text only, so the requests with images are left out.")
    if other := [name for name, value in reference.settings.items() if settings.get(name) != value]:
        notes.append(f"The two sides have different settings: {', '.join(other)}.")
    if (info.backend, info.precision) == (reference.backend, reference.precision) and (
        side.identify().model == reference.source.model
    ):
        notes.append(f"Both sides are named {reference}.")
    return notes
