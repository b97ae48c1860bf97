import asyncio
import gzip

import pytest
from aiohttp import web

from piecework_adapters.connectors.redaction import CredentialRedactor
from piecework_adapters.net.outbound import AddressRefused, AnswerTooLarge, TimedOut
from piecework_adapters.net.sdk_transport import GuardedTransport, client_over


async def test_an_answer_streams_and_closing_it_hangs_up(serve, outbound):
    hung_up = asyncio.Event()

    async def trickle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(f"{request.headers['X-Key']} {request.headers['X-Sdk']}\n".encode())
        try:
            await asyncio.Event().wait()
        finally:
            hung_up.set()

    client = client_over(GuardedTransport(outbound, {"X-Key": "ours"}, 30, 100))
    headers = {"x-key": "the SDK's", "X-Sdk": "passed"}
    async with client.stream("GET", await serve(trickle), headers=headers) as response:
        pieces = response.aiter_raw()
        assert await anext(pieces) == b"ours passed\n"
    await hung_up.wait()


async def test_the_guard_bounds_address_size_and_time(serve, outbound):
    async def answer(request):
        if request.path == "/slow":
            await (response := web.StreamResponse()).prepare(request)
            await asyncio.Event().wait()
            return response
        body = gzip.compress(b"x" * int(request.path[1:]))
        return web.Response(body=body, headers={"Content-Encoding": "gzip"})

    url, private = await serve(answer), await serve(answer, "127.0.0.2")
    conduit = GuardedTransport(outbound, {}, 30, 1000)
    client = client_over(conduit)
    assert (await client.get(f"{url}/1000")).content == b"x" * 1000
    faults = {
        f"{private}/1": AddressRefused,
        f"{url}/1001": AnswerTooLarge,
        f"{url}/slow": TimedOut,
    }
    for address, fault in faults.items():
        conduit.timeout_seconds = 0.2 if fault is TimedOut else 30
        with pytest.raises(Exception, match="The endpoint"):
            await client.get(address)
        assert type(conduit.fault) is fault


def test_a_credential_is_hidden_in_every_form_and_an_endpoint_in_errors():
    secrets = CredentialRedactor(
        "ann:p/ss w+rd", "https://api.example.com:8443/mcp/a-long-token-in-the-path"
    )
    echoes = ["ann:p/ss w+rd", "p%2Fss%20w%2Brd", "p%2Fss+w%2Brd", "YW5uOnAvc3MgdytyZA"]
    assert secrets.redact({"p/ss w+rd": echoes}) == {"[hidden]": ["[hidden]"] * 4}
    assert secrets.redact("https://api.example.com/a") == "https://api.example.com/a"
    error = "GET https://API.example.com:8443/x?y=1 failed; no route a-long-token-in-the-path"
    assert secrets.redact_error(error) == "GET [hidden] failed; no route [hidden]"
