import pytest

from tests.harness.models import scripted_model


@pytest.fixture
async def model():
    async with scripted_model() as scripted:
        yield scripted
