import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gc
import sys

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from archsim.cli import main
from archsim.config.loader import load_machine

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules are imported, which depends on the tests that ran before.
providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_finish():
    """As the command does. Otherwise the collector walks every imported module again and again."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


@pytest.fixture(scope="session")
def kea1():
    return load_machine("kea1")


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in an empty folder, and returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["archsim", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
