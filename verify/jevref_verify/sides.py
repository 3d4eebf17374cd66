"""The two sides of a comparison: what they are, and how each is loaded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jevref.backends.onnx import Provider
from jevref.checkpoint import Checkpoint
from jevref.decider import Decider
from jevref.errors import JevrefError
from jevref.exports import open_export
from jevref.families import detect_family
from jevref.loading import Model, load
from jevref.manifest import MANIFEST_FILE, Manifest, Source, sha256_of
from jevref_verify.browser import Browser

Options = Mapping[str, Any]  # for `load`
WEB = "web"  # as a provider: onnxruntime-web in a browser


@dataclass(frozen=True)
class Side:
    """A decider that is loaded only while it is needed, or one that the caller holds."""

    model: Model | Decider
    options: Options = field(default_factory=dict)
    # What is wrong with its files.
    faults: Sequence[str] = ()

    @contextmanager
    def opened(self) -> Iterator[Decider]:
        if isinstance(self.model, Decider):
            yield self.model
        else:
            # With no kept states, so that a request that is run again is computed again.
            with self._runtime() as options, load(self.model, **options, state_cache=0) as decider:
                yield decider

    @contextmanager
    def _runtime(self) -> Iterator[Options]:
        if self.options.get("provider") != WEB:
            yield self.options
            return
        with Browser() as browser:
            yield {**self.options, "provider": browser}

    @property
    def name(self) -> str:
        return self.model.info.model if isinstance(self.model, Decider) else str(self.model)

    def identify(self) -> Source:
        if not isinstance(self.model, Decider):
            return Source.of(Checkpoint.open(self.model, self.options.get("revision")))
        info = self.model.info
        if info.revision:
            return Source(model=info.model, revision=info.revision)
        return Source(model=Path(info.model).resolve().name)


def find_candidates(
    export: Model | Decider, precisions: Sequence[str] | None, options: Options, family: str | None
) -> tuple[dict[str, Side], Manifest | None]:
    """What is to be judged, by precision, and its manifest if it is an export.

    Whatever can be refused is refused here, before the reference takes its minutes.
    """
    if isinstance(export, Decider):
        return {export.info.precision: Side(export)}, None
    folder = Checkpoint.open(export, options.get("revision"), options.get("subfolder") or "")
    wants_graphs = bool(precisions or options["provider"])
    if not (manifest := open_export(folder, options.get("family") or family, wants_graphs)):
        if wants_graphs:
            raise JevrefError(
                f"{folder} is not an export: it has no {MANIFEST_FILE}, and no graph in a "
                "published layout. Name the export second. "
                "For a checkpoint, set dtype and device, not precision and provider."
            )
        if not options.get("family"):
            detect_family(folder)
        from jevref.network import Placement  # it imports torch

        precision = Placement.parse(options["device"], options["dtype"], plain=False).precision
        return {precision: Side(export, options)}, None

    if options["dtype"]:
        raise JevrefError(f"{folder} is an export, so dtype does not apply. Set precision.")
    if options["provider"] == WEB:
        Browser.require()
    else:
        Provider.named(options["provider"] or options["device"] or "cpu")
    manifest.choose(None)  # an export without graphs would have nothing to fail
    return {
        name: Side(
            export,
            {**options, "family": manifest.family, "precision": name},
            _altered_files(folder, manifest, name),
        )
        for name in map(manifest.choose, precisions or manifest.graphs)
    }, manifest


def as_recorded(model: Model, manifest: Manifest, given: Options) -> Options:
    """How to load `model`: if it is the export's source, as it was loaded then."""
    source = manifest.source
    if manifest.made_up:
        return given
    revision = given["revision"] or (source.revision if str(model) == source.model else None)
    if not source.is_same(Source.of(Checkpoint.open(model, revision))):
        return given
    recorded = {"family": manifest.family, "subfolder": source.subfolder, "revision": revision}
    found_by = {name: value or recorded.get(name) for name, value in given.items()}
    recipes = [graph.recipe for graph in manifest.graphs.values()]
    return found_by | {"temperature": recipes[0].get("temperatures")}


def _altered_files(export: Checkpoint, manifest: Manifest, precision: str) -> list[str]:
    return [
        f"{file} is not the file that {MANIFEST_FILE} records."
        for file in manifest.files([precision])
        if not manifest.made_up and sha256_of(export.path(file)) != manifest.sha256.get(file)
    ]
