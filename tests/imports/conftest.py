import pytest

from tests.harness.imports import SECRET_KEY


@pytest.fixture
async def market(deployment):
    return await deployment.start(secret_key=SECRET_KEY)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
