"""The C decoder's tests have a fixture that runs it under the sanitizers, in an empty folder."""

import pytest
from c_program import built, program_of


@pytest.fixture(scope="session")
def sanitized():
    return program_of(built("sanitized"))


@pytest.fixture
def program(sanitized, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return sanitized
