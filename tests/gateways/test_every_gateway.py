"""What holds at all three gateways, seen on the wire."""

import json
import subprocess
import sys
from itertools import count

from piecework_schemas import limits
from tests.harness import Party, ok
from tests.harness.gateways import spent

HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
PATHS = ("/mcp", "/a2a/acme/agent", "/openai/v1/chat/completions")
_numbers = count()


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def bodies(text="one two three"):
    message = {"messageId": str(next(_numbers)), "role": "user", "parts": [{"text": text}]}
    return (
        rpc("tools/call", name="text_count_words", arguments={"text": text}),
        rpc("message/send", message=message),
        {"model": "text.count_words", "messages": [{"role": "user", "content": text}]},
    )


async def knock(party, contents=None, **headers):
    contents = contents or [json.dumps(body) for body in bodies()]
    return [
        await party.post(path, content=content, headers=HEADERS | headers)
        for path, content in zip(PATHS, contents, strict=True)
    ]


def statuses(responses):
    return [response.status_code for response in responses]


async def test_the_count_of_hops_is_kept_and_ends_a_loop_unpaid(seller, customer, sql):
    endpoint = await seller.sell(ok(word_count=3))

    mcp, a2a, chat = refused = await knock(customer, **{"Piecework-Hops": "3"})

    assert all("import each other in a loop" in response.text for response in refused)
    assert mcp.json()["result"]["_meta"]["error"]["retryable"] is False
    assert a2a.json()["error"]["data"]["retryable"] == "false"
    assert chat.headers["x-should-retry"] == "false"
    for response in await knock(customer, **{"Piecework-Hops": "-1"}):
        assert "must be a whole number" in response.text
    assert (endpoint.calls, await spent(customer)) == ([], 0)

    await knock(customer, **{"Piecework-Hops": "2"})
    orders = await sql.fetch('SELECT "order" FROM tasks')
    assert [json.loads(row["order"])["hops"] for row in orders] == [2, 2, 2]


async def test_keys_scopes_caps_and_sizes_hold(market, seller, customer):
    await seller.sell(ok(word_count=3))
    reader, huge = await customer.new_key(scopes=["read"]), b" " * (limits.TASK_BYTES + 1)

    for stranger in (market.stranger, Party(market, None, "wrong")):
        assert statuses(await knock(stranger)) == [401] * 3
    assert all("lacks the" in response.text for response in await knock(reader))
    capped = await knock(customer, **{"Piecework-Max-Price": "0.01"})
    assert all("price_above_cap" in response.text for response in capped)
    assert all("insufficient_funds" in each.text for each in await knock(await market.account("x")))
    assert statuses(await knock(customer, [huge] * 3)) == [413] * 3
    foreign = await customer.post("/mcp", rpc("ping"), headers={"Origin": "http://other.test"})
    assert (foreign.status_code, (await customer.get("/mcp")).status_code) == (403, 405)
    assert await spent(customer) == 0

    for number, path in enumerate(PATHS):
        for _ in range(2):
            headers = HEADERS | {"Idempotency-Key": path}
            assert (
                "word_count" in (await customer.post(path, bodies()[number], headers=headers)).text
            )
    assert await spent(customer) == 0.30


async def test_the_rate_limit_holds(deployment):
    market = await deployment.start(rate_limit=1)
    customer = await market.account("alice")

    for path in PATHS:
        while (response := await customer.post(path, {})).status_code != 429:
            pass
        assert response.headers["Retry-After"] == "1"
    assert response.json()["error"]["type"] == "rate_limit_error"


async def test_malformed_requests_get_an_error_of_the_callers(seller, customer):
    await seller.sell(ok(word_count=3))
    deep = b"[" * 100_000 + b"]" * 100_000
    half_pair = [json.dumps(body).encode() for body in bodies("\ud800")]

    for contents in ([b"{"] * 3, [b"[]"] * 3, [b"\xff"] * 3, [deep] * 3, half_pair):
        for response in await knock(customer, contents):
            assert response.status_code < 500
            assert response.json()["error"]["code"] in (-32700, -32600, -32602, "invalid_request")
    assert (await customer.post(PATHS[1], content=b"Hello")).json()["error"]["code"] == -32005
    crowded = rpc("message/send", values=[0] * limits.A2A_MESSAGE_VALUES)
    assert "20,000 JSON values" in (await customer.post(PATHS[1], crowded)).text
    nested = rpc("message/send", values=json.loads("[" * 40 + "]" * 40))
    assert "may nest 28 deep" in (await customer.post(PATHS[1], nested)).text
    assert (await customer.send(PATHS[1], rpc("tasks/get", id="\0")))["error"]["code"] == -32001
    assert await spent(customer) == 0


def test_the_server_starts_without_the_sdks():
    program = "import sys, piecework.server.app; print({'mcp', 'a2a'} & set(sys.modules))"

    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert loaded.stdout == "set()\n"
