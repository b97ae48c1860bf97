"""The process in which `piecework up --examples` serves the example agents."""

import asyncio
import json
import os

from piecework.examples import example_agents
from piecework.server.processes import die_with_parent, run_until_signalled


async def _serve(stop: asyncio.Event) -> None:
    keys = json.loads(os.environ["PIECEWORK_EXAMPLE_KEYS"])
    agents = example_agents(list(keys))
    async with asyncio.TaskGroup() as group:
        for (_, agent), key in zip(agents, keys.values(), strict=True):
            group.create_task(agent.serve(api_key=key, stop=stop))


if __name__ == "__main__":
    die_with_parent()
    run_until_signalled(_serve)
