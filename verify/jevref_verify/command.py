"""`jevref verify`, and the gate's options, which `jevref export` takes too."""

import json
import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jevref.cli import options
from jevref.errors import JevrefError
from jevref.files import refuse_overwriting, write_aside

if TYPE_CHECKING:
    from jevref_verify.reports import Form, Report

logger = logging.getLogger("jevref")


def _gate(help: str, metavar: str | None = "NUMBER") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="The gate")


def _report(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, metavar="FILE", rich_help_panel="Reports")


Fixtures = Annotated[
    str | None, _gate("A file of requests, or a bundled set: standard (default), quick.", "FILE")
]
Probes = Annotated[bool, _gate("Add requests built from the model's own limits.", None)]
MaxMean = Annotated[float | None, _gate("Limit on the mean change in probability.")]
MaxP95 = Annotated[float | None, _gate("Limit on its 95th percentile.")]
MaxWorst = Annotated[float | None, _gate("Limit on the largest change.")]


def verify(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="The reference. With --baseline, leave it out.")
    ],
    export: Annotated[
        str | None, typer.Argument(metavar="EXPORT", help="An export, or a checkpoint.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="The graphs to check, such as fp32,int8. By default all.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Stored answers, in place of MODEL.")
    ] = None,
    save_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Store MODEL's answers. EXPORT is optional.")
    ] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="On failure, name the layer at which the sides part.")
    ] = False,
    fixtures: Fixtures = None,
    probes: Probes = True,
    max_mean: MaxMean = None,
    max_p95: MaxP95 = None,
    max_worst: MaxWorst = None,
    json_file: Annotated[Path | None, _report("--json", help="Every figure.")] = None,
    junit: Annotated[Path | None, _report(help="JUnit XML, for CI.")] = None,
    markdown: Annotated[Path | None, _report(help="For a pull request.")] = None,
    html: Annotated[Path | None, _report(help="One page, with plots.")] = None,
    save_worst: Annotated[
        Path | None, _report(help="Where a failure's worst requests go, if not a temporary file.")
    ] = None,
    reference_precision: Annotated[
        str | None, options.running("Which graph of MODEL to run, if it is an export.")
    ] = None,
    runtime: Annotated[
        str, options.running("web runs the graphs in headless Chromium.")
    ] = "native",
    provider: options.Provider = None,
    dtype: Annotated[
        str | None, options.running("bf16 or fp16, if EXPORT is a checkpoint.")
    ] = None,
    device: Annotated[str | None, options.running("Where EXPORT runs, such as cuda.")] = None,
    family: options.Family = None,
    revision: options.Revision = None,
    subfolder: options.Subfolder = None,
    base: options.Base = None,
) -> None:
    """Check that an export decides as its source does. Exits 1 on drift, 2 if it cannot tell."""
    from jevref.manifest import MANIFEST_FILE
    from jevref_verify import gate

    source, judged = (None, model) if baseline and export is None else (model, export)
    forms: dict[Form, Path | None]
    forms = {"json": json_file, "junit": junit, "markdown": markdown, "html": html}
    if judged is None and any(forms.values()):
        raise JevrefError("A report needs something to compare. Give EXPORT as well.")
    outputs = [path for path in (*forms.values(), save_baseline, save_worst) if path]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise JevrefError("Two of the files to write have the same name. Give each its own.")
    manifests = [Path(name, MANIFEST_FILE) for name in (model, export) if name]
    for output in outputs:
        refuse_overwriting(output, Path(fixtures or ""), baseline, *manifests)

    with ExitStack() as stack:
        streams = {form: stack.enter_context(write_aside(at)) for form, at in forms.items() if at}
        report = gate.verify(
            source,
            judged,
            precisions=options.split_list(precision),
            fixtures=fixtures,
            probes=probes,
            limits={"mean": max_mean, "p95": max_p95, "worst": max_worst},
            baseline=baseline,
            save_baseline=save_baseline,
            layers=layers,
            reference_precision=reference_precision,
            dtype=dtype,
            runtime=runtime,
            provider=provider,
            device=device,
            family=family,
            revision=revision,
            subfolder=subfolder,
            base=base,
        )
        for form, stream in streams.items():
            stream.write(report.render(form))
    if judged is not None:
        show(report, save_worst)
        if not report:
            raise typer.Exit(options.FAILED)


def show(report: "Report", save_worst: Path | None = None) -> None:
    """Print the verdict, and save the requests behind any failure as fixtures."""
    report.show()
    if requests := report.worst_requests:
        path = save_worst or Path(tempfile.mkdtemp(prefix="jevref-"), "worst.jsonl")
        with write_aside(path) as stream:
            stream.writelines(json.dumps(request) + "\n" for request in requests)
        logger.warning("The worst requests are in %s. Give it as --fixtures to run them.", path)
