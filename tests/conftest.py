import json
import logging
import signal
import tempfile
from dataclasses import dataclass
from functools import cache

import pytest
from filelock import FileLock

import jevref
import jevref.cli
import jevref_export
import sighted
import tiny
from jevref.manifest import PRECISIONS


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """One folder for all of the test processes, so that each export is made once."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The checkpoint of a conformance set or of one of the `BUILDERS`, by name."""

    @cache
    def find(name):
        if name in tiny.BUILDERS:
            return tiny.BUILDERS[name](tmp_path_factory.mktemp(name))
        if name in sighted.BUILDERS:
            return sighted.BUILDERS[name](tmp_path_factory.mktemp(name))
        named = tiny.CONFORMANCE / name / "checkpoint.txt"
        return named.read_text().strip() if named.exists() else named.with_name("checkpoint")

    return find


@pytest.fixture
def copy_of(checkpoint, tmp_path):
    return lambda name: tiny.copy_folder(checkpoint(name), tmp_path)


@pytest.fixture(scope="session")
def decider(checkpoint):
    return cache(lambda name, **options: jevref.load(checkpoint(name), **options))


@pytest.fixture(scope="session")
def export_once(checkpoint, shared_folder):
    """An unverified export. By default no weight is raised."""

    def export(name, label, precisions, **options):
        folder = shared_folder / f"{name}-{label}"
        if precisions != ["fp32"]:
            calibration = tiny.random_requests(32, seed=99, name=name)
            options = {"calibration": calibration, "max_raised": 0} | options
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                jevref_export.export(
                    checkpoint(name),
                    folder,
                    precisions=precisions,
                    verify=False,
                    **options,
                )
        return folder

    return export


@pytest.fixture(scope="session")
def exported(checkpoint, export_once):
    """fp32, and for a tiny checkpoint every precision. Only one has its vision tower."""
    return lambda name: export_once(
        name,
        "export",
        ["fp32"] if isinstance(checkpoint(name), str) else PRECISIONS,
        text_only=name != "autotrust-vl",
    )


@pytest.fixture(scope="session")
def for_web(export_once):
    """fp32 and q8 in a published layout, by a name such as "laya" or "laya split"."""

    def export(name):
        family, _, split = name.partition(" ")
        options = {"target": "web", "split": bool(split)}
        if family in ("laya", "strands", "vega", "decision3"):
            # Their random weights magnify rounding, so they are fitted as a real export would be.
            options |= {"calibration": None, "max_raised": 0.7}
        precisions = ["fp32"] if family == "vega-u" else ["fp32", "q8"]
        return export_once(family, f"web{split}", precisions, **options)

    return export


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    def assert_could_not_run(self, words):
        errors = [line for line in self.stderr.splitlines() if line.startswith("error: ")]
        assert (self.status, len(errors)) == (2, 1), self.stderr
        assert words in errors[0]
        assert "Traceback" not in self.stderr


@pytest.fixture
def run(capsys, monkeypatch, tmp_path_factory):
    """Run the command in this process, which spares each test the import of torch."""
    logger = logging.getLogger("jevref")

    def run_command(*arguments):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr("sys.argv", ["jevref", *map(str, arguments)])
            patch.setattr(signal, "signal", lambda *_: None)
            patch.setattr(tempfile, "tempdir", str(tmp_path_factory.getbasetemp()))
            patch.setattr(logger, "handlers", [])
            patch.setattr(logger, "propagate", True)
            jevref.cli.main()
        logger.setLevel(logging.NOTSET)
        return Run(stop.value.code or 0, *capsys.readouterr())

    return run_command
