import json
import logging
import signal
import tempfile
from dataclasses import dataclass
from functools import cache

import pytest

import jevref
import jevref.cli
import jevref_export
import tiny
from jevref.manifest import PRECISIONS


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The checkpoint of a conformance set or of one of `tiny.BUILDERS`, by name."""

    @cache
    def find(name):
        if name in tiny.BUILDERS:
            return tiny.BUILDERS[name](tmp_path_factory.mktemp(name))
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
def exported(checkpoint, tmp_path_factory):
    """An unverified export: fp32, and for a tiny checkpoint every precision, none raised."""

    @cache
    def export(name):
        folder = tmp_path_factory.mktemp(f"{name}-export")
        options = {
            "precisions": PRECISIONS,
            "calibration": tiny.random_requests(32, seed=99, name=name),
        }
        if isinstance(checkpoint(name), str):
            options = {}
        jevref_export.export(checkpoint(name), folder, verify=False, max_raised=0, **options)
        return folder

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
