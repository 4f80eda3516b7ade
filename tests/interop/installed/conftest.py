"""Tests that run where the wheel is installed. test_python.py starts them, with real servers in TOOLSIFT_HOME."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from toolsift import Client


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture(scope="session")
def client() -> Iterator[Client]:
    with Client() as client:
        yield client


@pytest.fixture
def empty_home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A sidecar that starts now has no config."""
    monkeypatch.setenv("TOOLSIFT_HOME", str(tmp_path))
    return tmp_path
