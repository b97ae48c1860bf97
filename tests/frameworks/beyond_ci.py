"""What `make frameworks` adds to the suite, which does not collect this file.

CrewAI needs an older `openai` than the server, so it has an environment of its own. Each starter
takes seconds to import its framework once more.
"""

import pytest

from tests.frameworks.journeys import selling, sells_well, starter_runs
from tests.harness.servers import PIECEWORK
from tests.manual.examples import ROOT

BESIDE_CREWAI = ROOT / ".venv/crewai/bin/piecework"


async def test_a_crew_is_sold(tmp_path, seller, customer):
    async with selling("crew_seller.py", tmp_path, seller, customer, BESIDE_CREWAI) as shop:
        await sells_well(shop)


@pytest.mark.parametrize(
    "framework", ["openai-agents", "pydantic-ai", "langgraph", "crewai", "fastmcp"]
)
async def test_the_starter_runs(framework, tmp_path):
    await starter_runs(framework, tmp_path, BESIDE_CREWAI if framework == "crewai" else PIECEWORK)
