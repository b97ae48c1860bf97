"""Listings that were stored with a default time-out of 10 s, and billed by the started block."""

import json
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import asyncpg
import pytest

from piecework.rules.starter import starter_fields
from piecework_routing.reputation.observations import Observation
from piecework_routing.reputation.profiles import Profile
from piecework_schemas import wire
from tests.catalog.test_stored_ids import RUNTIME, store
from tests.db.revisions import set_up_at
from tests.harness import Party, capability, manifest, ok, problem
from tests.harness.servers import Deployment

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
METERED = {"base": "0", "meters": {"tokens": {"price": "3", "per": 10**6, "cap": 10**6}}}


async def store_block_bills(sql, customer_id):
    listing_id, version_id = await sql.fetchrow("SELECT id, current_version_id FROM listings")
    ids = {"listing_id": listing_id, "capability_id": "text.count_words"}
    bill = {"charged": 3_000_000, "ceiling": 3_000_000, "base": 0, "verified": True, "seconds": 1}
    profile = Profile()
    for _ in range(20):
        profile.observe(
            Observation(**ids, **bill, version_id=version_id, customer_id=customer_id, at=1)
        )
    stored = wire.to_plain(profile)
    stored["customers"][customer_id] = stored["customers"][customer_id][:9]
    await sql.execute(
        "INSERT INTO profiles VALUES ($1, $2, $3, now())", *ids.values(), wire.encode(stored)
    )


@pytest.fixture
async def old(new_database):
    async with new_database("template0") as url:
        await set_up_at(url, "0020")
        sql, ids = await asyncpg.connect(url), {}
        listing = "acme/agent", "public", capability(price=METERED, timeout_seconds=10)
        for event in ("acme", "alice", "bob", listing):
            await store(sql, event, LONG_AGO, ids)
        yield url, sql, ids
        await sql.close()


async def test_a_stored_listing_starts_again_and_its_block_bills_are_forgotten(
    old, services, tmp_path
):
    url, sql, ids = old
    await store_block_bills(sql, ids["alice"])
    await sql.executemany(
        "INSERT INTO fields (name, definition, status, proposed_by, proposed_at) "
        "VALUES ($1, $2, 'approved', $3, now())",
        [(each.name, wire.encode(each), ids["acme"]) for each in starter_fields()],
    )
    async with AsyncExitStack() as stack:
        market = await Deployment(services, url, None, tmp_path, stack).start()
        acme, alice = (Party(market, name, f"pw_{name}") for name in ("acme", "alice"))

        async def publish(version="1.0.0", **keys):
            written = manifest(capability(price=METERED, **keys), version=version, runtime=RUNTIME)
            return await acme.post("/v1/agents", written)

        for unchanged in (await publish(), await publish(timeout_seconds=10)):
            assert unchanged.status_code == 200
            assert unchanged.json()["capabilities"][0]["timeout_seconds"] == 10
        assert problem(await publish(timeout_seconds=20))[0] == 409
        assert problem(await publish(description="Another job."))[0] == 409

        request = {"capability": "text.count_words", "input": {"text": "a"}, "agent": "acme/agent"}
        assert float((await alice.send("/v1/quotes", request))["expected"]) < 0.1

        assert (await publish("2", timeout_seconds=10)).status_code == 201
        assert problem(await publish("2"))[0] == 409


async def test_a_stored_hired_conversation_goes_to_its_only_customer(old):
    url, sql, ids = old
    add_task = """
        INSERT INTO tasks
            (id, account_id, key_id, trace_id, status, revision, "order", state, created_at)
        VALUES ($1, $2, 'key', $3, 'completed', 1, $4, '{}', now())
    """
    for number, (customer, name) in enumerate(
        [("alice", "own"), ("alice", "both"), ("bob", "both")]
    ):
        order = json.dumps({"request": {"conversation": name}}, separators=(",", ":")).encode()
        await sql.execute(add_task, f"first{number}", ids[customer], f"first{number}", None)
        await sql.execute(add_task, f"hired{number}", ids["acme"], f"first{number}", order)
    await sql.executemany(
        "INSERT INTO conversations VALUES ($1, $2, $1, 'listing', '{}', '1', now())",
        [(name, ids["acme"]) for name in ("own", "both")],
    )

    await set_up_at(url, "0022")

    owners = await sql.fetch("SELECT name, end_customer_id FROM conversations")
    assert dict(map(tuple, owners)) == {"own": ids["alice"], "both": ""}


async def test_an_agent_has_a_minute_by_default(seller, customer):
    agent = await seller.sell(ok(word_count=3))
    task = await customer.task()
    assert (agent.calls[0]["timeout_seconds"], task["ceiling"]) == (60, "0.100000")
