"""What one account can ask that costs a server most. Run as a program, it is the loads' agent.

Each load takes the marketplace's address and an account's key, and says what came of it.
"""

import asyncio
import string
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from random import Random
from typing import Any

import httpx
from nats.aio.msg import Msg

from piecework import Agent, Client, PieceworkError, Task
from piecework.sdk.agent.http_clients import InstanceClient
from piecework.sdk.agent.nats_connection import NatsConnection
from piecework_schemas.limits import MIB

SELLER = "heavy"
_ROWS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"sku": {"type": "string", "pattern": "^[a-z]+-[0-9]+$"}},
        "required": ["sku", "units"],
    },
}
#: The fields that the agent needs beyond the starter dictionary.
FIELDS: dict[str, dict[str, Any]] = {
    "stock_rows": _ROWS,
    "shelf_rows": _ROWS,
    "gene_sequence": {"type": "string", "pattern": "a[ab]{990}c"},
}
_FLOOD_SECONDS = 10
_UPLOAD_BYTES = 10 * MIB
_MOST_UPLOADS = 100
_REQUEST_SECONDS = 120

agent = Agent("heavy", version="1.0.0", description="Takes and gives large values.")


def _prose(size: int, seed: int = 0) -> str:
    """Random words, which compress no better than real text does."""
    return "".join(Random(seed).choices(string.ascii_lowercase + " " * 5, k=size))


@agent.capability("stock.count", outputs=["word_count"], price="0.001")
async def count(shelf_rows: list[Any], message: str) -> dict[str, int]:
    """Counts rows."""
    return {"word_count": len(shelf_rows)}


@agent.capability("text.answer", outputs=["reply"], price="0.001")
async def answer(text: str, message: str) -> dict[str, str]:
    """Answers a question about a text."""
    return {"reply": f"{message}: {len(text)}"}


@agent.capability("text.write", outputs=["text"], price="0.001")
def write(message: str) -> dict[str, str]:
    """Writes 1.2 MB."""
    return {"text": _prose(12_000, int(message)) * 100}


@agent.capability("gene.measure", outputs=["word_count"], price="0.001")
async def measure(gene_sequence: str) -> dict[str, int]:
    """Measures a sequence."""
    return {"word_count": len(gene_sequence)}


@agent.capability(
    "text.echo",
    outputs=["text"],
    price="0.001",
    checks={"text": {"excludes": ["a" * 40 + f"b{n}" + "a" * 40 for n in range(50)]}},
)
async def echo(text: str) -> dict[str, str]:
    """Adds a full stop, and promises that some words are not in it."""
    return {"text": text + "."}


def _fan_out(client: Client, capability: str, count: int, given: Any, **bind: str) -> Task:
    step = {"capability": capability, "for_each": "input.texts", "bind": {"message": "item"} | bind}
    return client.workflow([step], {"texts": [str(n) for n in range(count)], **given})


def shared_text(url: str, key: str) -> str:
    """100 questions on a text of 3.9 MB"""
    with Client(url, key) as client:
        return _fan_out(client, "text.answer", 100, {"text": _prose(3_900_000)}).status


def shared_list(url: str, key: str) -> str:
    """100 steps that bind one list of 10,000 rows"""
    rows = [{"sku": f"wiperblade-{n}", "units": n, "bay": "north"} for n in range(10_000)]
    with Client(url, key) as client:
        given = {"stock_rows": rows}
        return _fan_out(client, "stock.count", 100, given, shelf_rows="input.stock_rows").status


def heartbeats(url: str, key: str) -> str:
    """Heartbeats with no pause"""

    async def ignore(_: Msg) -> None:
        """It takes no work."""

    async def flood() -> int:
        async with aclosing(InstanceClient(url, key)) as client:
            link = NatsConnection(
                await client.credentials(f"{SELLER}/heavy", "1.0.0", instance=None)
            )
        await link.open(ignore, ignore, ignore)
        sent, until = 0, time.monotonic() + _FLOOD_SECONDS
        while time.monotonic() < until and not link.lost.is_set():
            await link.send(link.credentials.heartbeat_subject, b'{"capacity": 1}')
            if (sent := sent + 1) % 1_000 == 0:
                await asyncio.sleep(0)
        await link.close()
        return sent

    return f"{asyncio.run(flood()):,} sent"


def large_results(url: str, key: str) -> str:
    """Making and reading 60 results of 1.2 MB, and their trace"""
    with Client(url, key) as client:
        task = _fan_out(client, "text.write", 60, {})
    headers, size = {"Authorization": f"Bearer {key}"}, 0
    with httpx.Client(headers=headers, timeout=_REQUEST_SECONDS, trust_env=False) as http:
        for path in (f"/v1/tasks/{task.id}", f"/v1/traces/{task.trace_id}") * 2:
            size += len(http.get(url + path).raise_for_status().content)
    return f"{task.status}, {size / 1e6:.0f} MB read"


def uploads(url: str, key: str) -> str:
    """Uploads from an account with no money"""
    with Client(url, key) as client:
        for number in range(_MOST_UPLOADS):
            try:
                client.upload(Random(number).randbytes(_UPLOAD_BYTES))
            except PieceworkError as refusal:
                return f"{refusal.code} after {number * _UPLOAD_BYTES // MIB} MiB"
    return f"{_MOST_UPLOADS * _UPLOAD_BYTES // MIB} MiB stored"


def costly_checks(url: str, key: str) -> str:
    """Costly patterns and word checks on large values"""

    def order(number: int) -> str:
        sequence = "".join(Random(number).choices("ab", k=150_000))
        with Client(url, key) as client:
            try:
                if number % 2:
                    return client.call("gene.measure", {"gene_sequence": sequence}).status
                return client.call("text.echo", {"text": "a" * 3_900_000}).status
            except PieceworkError as refusal:
                return refusal.code

    with ThreadPoolExecutor(4) as threads:
        outcomes = Counter(threads.map(order, range(8)))
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))


#: Each load, and the account that sends it. Memory is best measured on the first, in a new server.
LOADS: dict[Callable[[str, str], str], str] = {
    shared_text: "customer",
    shared_list: "customer",
    large_results: "customer",
    costly_checks: "customer",
    uploads: "unfunded",
    heartbeats: SELLER,
}

if __name__ == "__main__":
    agent.run()
