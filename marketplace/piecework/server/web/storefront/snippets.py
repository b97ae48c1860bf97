"""Calls to copy. What a seller wrote reaches them only as a quoted value."""

import json
import shlex
from math import ceil
from pprint import pformat
from typing import Any

from msgspec import Struct

from piecework.server.market.dictionary import Dictionary
from piecework.server.web.storefront.samples import FILE_ID, sample_input
from piecework_routing.offers import Offer
from piecework_schemas import limits

_SPARE_SECONDS = 20
_WIDTH = 72
_KEY = '-H "Authorization: Bearer $PIECEWORK_API_KEY"'


class Snippets(Struct, frozen=True, kw_only=True):
    curl: str
    python: str
    mcp: str
    #: For an MCP client's settings.
    mcp_settings: str
    #: The command that gives a file an id, where the input needs one.
    upload: str | None
    #: The fields whose values the reader has to write.
    blanks: list[str]


def snippets_for(offer: Offer, dictionary: Dictionary, origin: str) -> Snippets:
    capability = offer.capability
    input = sample_input(capability, dictionary)
    request = {"capability": capability.id, "agent": offer.listing, "input": input}
    request |= {"facts": list(capability.requires)} if capability.requires else {}
    wait_seconds = min(ceil(capability.timeout_seconds) + _SPARE_SECONDS, limits.WAIT_SECONDS)
    door = f"{origin}/mcp?agent={offer.listing}"
    return Snippets(
        curl=_curl(request, origin, wait_seconds),
        python=_python(request, origin),
        mcp=_mcp(request, door),
        mcp_settings=_mcp_settings(offer.listing, door),
        upload=_upload(origin) if FILE_ID in json.dumps(input) else None,
        blanks=[name for name, value in input.items() if value is None],
    )


def _curl(request: dict[str, Any], origin: str, wait_seconds: int) -> str:
    return _command(
        f"curl {shlex.quote(f'{origin}/v1/tasks')}",
        _KEY,
        f'-H "Prefer: wait={wait_seconds}"',
        f"--json {shlex.quote(_json(request))}",
    )


def _upload(origin: str) -> str:
    address = shlex.quote(f"{origin}/v1/files?name=scan.pdf")
    return _command(
        f"curl {address}", _KEY, '-H "Content-Type: application/pdf" --data-binary @scan.pdf'
    )


def _python(request: dict[str, Any], origin: str) -> str:
    options = "".join(f", {key}={_literal(request[key])}" for key in ("facts",) if key in request)
    return f"""\
from piecework import Client

fields = {_literal(request["input"])}

with Client({_literal(origin)}) as client:
    task = client.call(
        {_literal(request["capability"])}, fields, agent={_literal(request["agent"])}{options}
    )
print(task.status, task.output, task.charge.total)"""


def _mcp(request: dict[str, Any], door: str) -> str:
    """A capability's own tool cannot be told of facts, so the general one is."""
    tool, arguments = request["capability"].replace(".", "_"), request["input"]
    if "facts" in request:
        tool, arguments = "Piecework_run", request
    return f"""\
import asyncio, os
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

url = {_literal(door)}
headers = {{"Authorization": "Bearer " + os.environ["PIECEWORK_API_KEY"]}}
arguments = {_literal(arguments)}

async def main():
    async with httpx2.AsyncClient(headers=headers, timeout=330) as http:
        async with Client(streamable_http_client(url, http_client=http)) as client:
            result = await client.call_tool({_literal(tool)}, arguments)
    print(result.structured_content)

asyncio.run(main())"""


def _mcp_settings(listing: str, door: str) -> str:
    server = {"type": "http", "url": door, "headers": {"Authorization": "Bearer YOUR_API_KEY"}}
    return _json({"mcpServers": {listing.partition("/")[2]: server}})


def _command(*lines: str) -> str:
    return " \\\n  ".join(lines)


def _json(value: object) -> str:
    """A character that cannot be seen is escaped, so that what is pasted is what was read."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def _literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    return pformat(value, width=_WIDTH, sort_dicts=False).replace("\n", "\n" + " " * 9)
