"""`verify`: the graphs of an export against a reference."""

import logging
from collections.abc import Sequence

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.loading import Model, load
from jevref.manifest import MANIFEST_FILE, TOKENIZER_FILE, Manifest, sha256_of
from jevref_verify.compare import Reference
from jevref_verify.fixtures import Fixtures, load_fixtures
from jevref_verify.limits import Overrides, limits_for
from jevref_verify.report import Report

logger = logging.getLogger("jevref")


def verify(
    model: Model,
    export: Model,
    *,
    precisions: Sequence[str] | None = None,
    fixtures: Fixtures = "standard",
    limits: Overrides | None = None,
    family: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Report:
    """Compare the final probabilities of `export` with those of `model`. The report is true
    only if every graph passes.

    Args:
        precisions: The graphs to check; by default all that the export has.
        fixtures: "standard", "quick", a file of requests, or a list of them.
        limits: Any of "mean", "p95" and "worst", in place of each precision's defaults.
        family, revision, subfolder: How to load `model`. Where it is the export's own source,
            they default to what the manifest records.

    Raises:
        JevrefError: Something is missing or unreadable, or there is nothing to compare.
    """
    requests = load_fixtures(fixtures)
    folder = Checkpoint.open(export)
    if not folder.has(MANIFEST_FILE):
        raise CheckpointError(
            f"{folder} is not an export: it has no {MANIFEST_FILE}. "
            "Name the source model first and its export second."
        )
    manifest = Manifest.read(folder)
    manifest.choose(None)  # an export without graphs would have nothing to fail
    allowed = {
        name: limits_for(manifest.choose(name), limits) for name in precisions or manifest.graphs
    }
    altered = {name: _altered_files(folder, manifest, name) for name in allowed}

    source = manifest.source
    if source.model in (str(model), Checkpoint.open(model, revision).label):
        family, subfolder = family or manifest.family, subfolder or source.subfolder
        revision = revision or (source.revision if str(model) == source.model else None)
    else:
        logger.warning("warning: the export was made from %r, not from %s.", source.model, model)
    with load(model, family=family, revision=revision, subfolder=subfolder) as decider:
        reference = Reference.run(decider, requests)

    graphs = {}
    for precision in allowed:
        with load(export, precision=precision) as decider:
            graphs[precision] = reference.compare(decider, allowed[precision])
        graphs[precision].faults += altered[precision]
    return Report(str(model), str(export), graphs)


def _altered_files(export: Checkpoint, manifest: Manifest, precision: str) -> list[str]:
    graph = manifest.graphs[precision]
    return [
        f"{file} is not the file that {MANIFEST_FILE} records."
        for file in (TOKENIZER_FILE, graph.file, graph.weights)
        if sha256_of(export.path(file)) != manifest.sha256.get(file)
    ]
