"""Every test has these fixtures, and property tests are seeded."""

import math
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from outcome import Ran

from bayesinr.cli import common
from bayesinr.cli.app import run
from bayesinr.priors import store

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(common, "_LOG_SECONDS", math.inf)  # A slow machine prints the same.

    def call(*arguments):
        quiet = ["--quiet"] if "--json" in arguments and arguments[0] != "info" else []
        with pytest.raises(SystemExit) as ended:
            run([*map(str, arguments), *quiet])
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture(autouse=True)
def data_folder(tmp_path_factory, monkeypatch):
    """Give each test an empty folder in place of the user's own priors."""
    folder = tmp_path_factory.mktemp("data")
    monkeypatch.setattr(store, "data_folder", lambda: folder)
    return folder


@pytest.fixture
def shared():
    """Return the `../shared` folder of test data, or skip the test if it is absent."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs ../shared")
    return folder
