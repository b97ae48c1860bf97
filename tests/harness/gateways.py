"""The official MCP, A2A and OpenAI clients, each with nothing but a party's key."""

from contextlib import asynccontextmanager
from uuid import uuid4

import httpx
import httpx2
import openai
from a2a.client import ClientConfig, create_client
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness.endpoints import ok

CHAT = {"id": "shop.chat", "inputs": ["message"], "outputs": ["reply", "stage"]}
_PLAIN = {"verify": False, "trust_env": False, "timeout": 60}


def count_words(call):
    return ok(word_count=len(call["input"]["text"].split()))


def ask_for_a_limit(call):
    """Asks once, then counts as many words as the reply allows."""
    if not call.get("replies"):
        return {"status": "input_required", "question": "How many?", "fields": ["max_words"]}
    return ok(word_count=call["replies"][0]["input"]["max_words"])


async def spent(customer):
    """What the customer's tasks were charged, with nothing left on hold."""
    assert (await customer.balance())["held"] == "0.000000"
    tasks = (await customer.read("/v1/tasks"))["items"]
    return round(sum(float(task["charge"]["total"]) for task in tasks), 6)


@asynccontextmanager
async def mcp_client(party, query="", headers=None, **options):
    headers = {"Authorization": f"Bearer {party.key}"} | (headers or {})
    async with httpx2.AsyncClient(headers=headers, **_PLAIN) as http:
        transport = streamable_http_client(f"{party.market.url}/mcp{query}", http_client=http)
        async with Client(transport, **options) as client:
            yield client


@asynccontextmanager
async def a2a_client(party, listing="acme/agent", streaming=False):
    headers = {"Authorization": f"Bearer {party.key}"}
    async with httpx.AsyncClient(headers=headers, **_PLAIN) as http:
        config = ClientConfig(streaming=streaming, httpx_client=http)
        yield await create_client(f"{party.market.url}/a2a/{listing}", config)


async def a2a_send(client, *parts, configuration=None, **message):
    """What the client yields for one message, as JSON."""
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": list(parts)} | message
    request = ParseDict({"message": message, "configuration": configuration}, SendMessageRequest())
    return [MessageToDict(event) async for event in client.send_message(request)]


def openai_client(party, **options):
    http = httpx2.AsyncClient(**_PLAIN | options.pop("http", {}))
    url = f"{party.market.url}/openai/v1"
    return openai.AsyncOpenAI(base_url=url, api_key=party.key, http_client=http, **options)
