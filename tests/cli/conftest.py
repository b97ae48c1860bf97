import sys

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory. Loading an agent's file from it adds to `sys.path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path
