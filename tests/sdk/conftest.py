import pytest

from tests.sdk.stage import nats_server, staged


@pytest.fixture(scope="session")
def stage_nats(tmp_path_factory):
    with nats_server(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
async def stage(stage_nats):
    async with staged(stage_nats) as stage:
        yield stage
