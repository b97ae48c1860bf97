import socket
import sys

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory. Loading an agent's file from it adds to `sys.path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.fixture(autouse=True)
def no_default_marketplace(monkeypatch):
    """A command that was given no marketplace must not find a real one at the default address."""
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIECEWORK_URL", f"http://127.0.0.1:{unlistening.getsockname()[1]}")
        yield
