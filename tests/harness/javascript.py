"""Node, with the clients that `tests/javascript/package.json` pins."""

import asyncio
import json
from pathlib import Path
from subprocess import PIPE

from tests.harness.servers import clean_environment, end

JAVASCRIPT = Path(__file__).parents[1] / "javascript"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "REDOCLY_TELEMETRY": "off", "OTEL_SDK_DISABLED": "true"}


async def node(*arguments, cwd=JAVASCRIPT, **variables):
    """What Node prints. The test fails, with all of the output, unless Node succeeds."""
    assert (JAVASCRIPT / "node_modules").is_dir(), "Run `make javascript` first."
    environment = clean_environment() | NO_TELEMETRY | variables
    process = await asyncio.create_subprocess_exec(
        "node", *arguments, cwd=cwd, env=environment, stdout=PIPE, stderr=PIPE
    )
    try:
        output, errors = await process.communicate()
    finally:
        await end(process)
    assert process.returncode == 0, (output + errors).decode()
    return output.decode()


async def run_script(name, party, *arguments, **variables):
    """Runs `tests/javascript/<name>` with a party's login, and parses the JSON that it prints."""
    login = {"PIECEWORK_URL": party.market.url, "PIECEWORK_API_KEY": party.key}
    return json.loads(await node(name, *arguments, **login | variables))
