"""Bad input gets a problem that names its cause, and moves no money."""

import json

from piecework_schemas import limits
from tests.harness import manifest, ok, problem
from tests.harness.clocks import SkippingClock

COUNT = {"capability": "text.count_words", "input": {"text": "a b"}}
DEEP = json.loads("[" * 50 + "]" * 50)

BODIES = [
    (b"", 400, "invalid_request", "not JSON"),
    (b"{", 400, "invalid_request", "not JSON"),
    (b'{"capability": "\xff"}', 400, "invalid_request", "UTF-8"),
    (b'{"input": {"text": ' + b"[" * 100_000, 400, "invalid_request", "nest"),
    (b'{"input": {"text": "\\ud800"}}', 400, "invalid_request", "surrogate"),
    ([], 400, "invalid_request", "expected object"),
    ({"input": {}}, 400, "invalid_request", "exactly one of"),
    ({**COUNT, "want": ["summary"]}, 400, "invalid_request", "capability and want"),
    ({**COUNT, "max_prize": 1}, 400, "invalid_request", 'Did you mean "max_price"'),
    ({**COUNT, "max_price": "1,000"}, 400, "invalid_request", "max_price"),
    ({**COUNT, "max_price": "0.0000001"}, 400, "invalid_request", "decimal places"),
    ({**COUNT, "max_price": "1e30"}, 400, "invalid_request", "limit"),
    ({**COUNT, "max_price": "NaN"}, 400, "invalid_request", "max_price"),
    ({**COUNT, "prefer": "cheap"}, 400, "invalid_request", "prefer"),
    ({**COUNT, "prefer": {"cost": 0}}, 400, "invalid_request", "above 0"),
    ({**COUNT, "agent": "acme"}, 400, "invalid_request", "ACCOUNT/NAME"),
    ({**COUNT, "conversation": "a\0b"}, 400, "invalid_request", "conversation"),
    ({**COUNT, "capability": "a.>"}, 400, "invalid_request", "capability"),
    ({**COUNT, "agent": "acme/nobody"}, 404, "not_found", "acme/nobody"),
    ({**COUNT, "capability": "text.cuont_words"}, 422, "no_plan", '"text.count_words"'),
    ({**COUNT, "input": {}}, 422, "invalid_input", '"text"'),
    ({**COUNT, "input": {"text": None}}, 422, "invalid_input", '"text"'),
    ({**COUNT, "input": {"text": 5}}, 422, "invalid_input", "input.text"),
    ({**COUNT, "input": {"text": "a", "sumary": "b"}}, 422, "invalid_input", '"summary"'),
    ({**COUNT, "input": {"text": "a", "\0": "b"}}, 422, "invalid_input", "dictionary"),
    ({**COUNT, "input": {"text": DEEP}}, 422, "invalid_input", "nest"),
    ({**COUNT, "input": {"text": "x" * 4_000_001}}, 422, "invalid_input", "input.text"),
    ({**COUNT, "input": {"text": "x" * limits.TASK_BYTES}}, 413, "too_large", "5,242,880"),
    ({"quote": "quote_0", "max_price": "1"}, 400, "invalid_request", "nothing else"),
    ({"quote": "quote_0"}, 404, "not_found", "quote_0"),
    ({"goal": "count my words"}, 400, "invalid_request", "max_price"),
]


async def test_bad_bodies(seller, customer):
    agent = await seller.sell(ok(word_count=3))
    for body, status, code, words in BODIES:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        response = await customer.post("/v1/tasks", content=content)
        assert problem(response) == (status, code), content[:80]
        assert words in response.json()["detail"], content[:80]
        assert len(response.content) < 1000
    assert agent.calls == []
    assert (await customer.balance())["available"] == "1.000000"
    assert (await customer.read("/v1/tasks"))["items"] == []


async def test_a_body_of_unstated_length_is_cut_off_at_the_limit(customer):
    async def endless():
        for _ in range(6):
            yield b" " * limits.MIB

    assert problem(await customer.post("/v1/tasks", content=endless())) == (413, "too_large")


async def test_bad_headers_and_addresses(seller, customer):
    await seller.sell(ok(word_count=3))
    for headers in ({"Prefer": "wait=soon"}, {"Prefer": "wait=-1"}, {"Idempotency-Key": "k" * 256}):
        assert problem(await customer.post("/v1/tasks", COUNT, headers=headers))[0] == 400
    for path in ("/v1/tasks/%00", "/v1/tasks?cursor=%00", "/v1/tasks?limit=0", "/v1/keys?limit=x"):
        assert problem(await customer.get(path)) == (400, "invalid_request"), path
    for path in ("/v1/tasks/'%20OR%201=1", "/v1/tasks/%ff", "/v1/nothing", "/v1/traces/x"):
        assert problem(await customer.get(path)) == (404, "not_found"), path
    assert problem(await customer.delete("/v1/tasks"))[0] == 405
    waited = await customer.post("/v1/tasks", COUNT, headers={"Prefer": "respond-async, WAIT=9999"})
    assert waited.status_code == 201


async def test_a_capability_with_no_instance_is_worth_a_retry(seller, customer):
    await seller.send("/v1/agents", manifest())
    response = await customer.order()
    assert problem(response) == (503, "no_agent_available")
    assert int(response.headers["Retry-After"]) > 0
    assert (await customer.balance())["held"] == "0.000000"


async def test_a_task_is_its_customers_alone(market, seller, customer):
    await seller.sell(ok(word_count=3))
    path = f"/v1/tasks/{(await customer.task())['id']}"
    for response in (
        await seller.get(path),
        await seller.get(f"{path}/events"),
        await seller.get(f"{path}/routing"),
        await seller.post(f"{path}/cancel"),
        await seller.post(f"{path}/reply", {"message": "yes"}),
    ):
        assert problem(response) == (404, "not_found")
    assert (await seller.read("/v1/tasks"))["items"] == []
    assert len((await customer.read("/v1/tasks"))["items"]) == 1


async def test_only_health_the_reference_and_the_catalog_need_no_key(market):
    document = await market.stranger.read("/openapi.json")
    public = set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            assert operation["description"], path
            response = await market.stranger.request(method, path.replace("{", "").replace("}", ""))
            assert (response.status_code != 401) == ("security" in operation), path
            if response.status_code != 401:
                public.add((method, path.removeprefix("/v1").split("/")[1]))
    catalog = {"agents", "capabilities", "fields", "dictionary", "search"}
    # Stripe signs its events, and sends a payer back to an address that only they were given.
    from_stripe = {("post", "stripe"), ("get", "topups")}
    probes = {"health", "livez", "readyz"}
    readable = {("get", subject) for subject in (*catalog, *probes, "a2a", "site")}
    assert public <= readable | from_stripe | {("post", "sign-up")}
    assert "TaskRequest" in document["components"]["schemas"]


async def test_a_key_past_its_rate_is_told_when_to_come_back(deployment):
    market = await deployment.start(clock := SkippingClock(), rate_limit=5)
    alice, bob = await market.account("alice"), await market.account("bob")
    answers = [await alice.get("/v1/balance") for _ in range(6)]

    assert [answer.status_code for answer in answers] == [200] * 5 + [429]
    assert (problem(answers[-1]), answers[-1].headers["Retry-After"]) == (
        (429, "rate_limited"),
        "1",
    )
    assert (await bob.get("/v1/balance")).status_code == 200
    clock.seconds += 1
    assert (await alice.get("/v1/balance")).status_code == 200
