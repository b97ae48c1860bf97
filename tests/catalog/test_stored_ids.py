"""A catalog that was stored before ids had owners."""

from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from piecework.rules.starter import starter_fields
from piecework.server.accounts.authentication import digest
from piecework.server.catalog.contracts import Contract
from piecework_schemas import wire
from piecework_schemas.manifests import Manifest
from piecework_schemas.names import new_id
from tests.db.revisions import set_up_at
from tests.harness import Party, capability, manifest
from tests.harness.refusals import refusal
from tests.harness.servers import Deployment

RUNTIME = {"kind": "http", "url": "http://127.0.0.1:9/never-called"}
WIDE = {"inputs": ["text", "language"]}
#: In the order in which it happened: an account's name, or its listing.
HISTORY = [
    *("acme", "rival", "alice", "newcomer", "image", "text"),
    ("acme/review", "private", capability("acme.contracts.review")),
    ("rival/review", "public", capability("acme.contracts.review", "0.01")),
    ("newcomer/early", "private", capability("text.translate", **WIDE)),
    ("rival/translate", "public", capability("text.translate")),
    ("newcomer/alone", "private", capability("text.classify", **WIDE)),
    ("rival/resize", "public", capability("image.resize")),
    ("rival/legal", "public", capability("legal.check")),
    "legal",
]


async def store(sql, event, at, ids):
    if isinstance(event, str):
        ids[event] = new_id("account", at)
        await sql.execute(
            "INSERT INTO accounts (id, name, admitted, created_at) VALUES ($1, $2, $3, $4)",
            *(ids[event], event, event != "newcomer", at),
        )
        await sql.execute("INSERT INTO wallets (owner_id) VALUES ($1)", ids[event])
        await sql.execute(
            "INSERT INTO api_keys (id, account_id, name, digest, scopes, created_at) "
            "VALUES ($1, $2, 'key', $3, '{buy,sell,read}', $4)",
            *(new_id("key", at), ids[event], digest(f"pw_{event}"), at),
        )
        return
    (account, name), listing, version = event[0].split("/"), new_id("listing", at), new_id("v", at)
    written = manifest(event[2], name=name, visibility=event[1], runtime=RUNTIME)
    published = wire.convert(written, Manifest)
    await sql.execute(
        "INSERT INTO listings (id, account_id, name, current_version_id, signing_secret) "
        "VALUES ($1, $2, $3, $4, 'whsec_c2VjcmV0')",
        *(listing, ids[account], name, version),
    )
    await sql.execute(
        "INSERT INTO versions (id, listing_id, version, manifest, published_at) "
        "VALUES ($1, $2, '1.0.0', $3, $4)",
        *(version, listing, wire.encode(published), at),
    )
    await sql.execute(
        "INSERT INTO contracts VALUES ($1, $2) ON CONFLICT DO NOTHING",
        *(event[2]["id"], wire.encode(Contract.set_by(published.capabilities[0]))),
    )


@pytest.fixture
async def upgraded(services, new_database, tmp_path):
    async with new_database("template0") as url, AsyncExitStack() as stack:
        await set_up_at(url, "0020")
        sql, ids = await asyncpg.connect(url), {}
        stack.push_async_callback(sql.close)
        for hours, event in enumerate(HISTORY):
            await store(sql, event, datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=hours), ids)
        await sql.executemany(
            "INSERT INTO fields (name, definition, status, proposed_by, proposed_at) "
            "VALUES ($1, $2, 'approved', $3, now())",
            [(each.name, wire.encode(each), ids["acme"]) for each in starter_fields()],
        )
        market = await Deployment(services, url, None, tmp_path, stack).start()
        yield lambda name: Party(market, name, f"pw_{name}")


async def test_stored_ids_get_their_owners_and_their_contracts(upgraded):
    acme, rival, alice, newcomer = map(upgraded, ("acme", "rival", "alice", "newcomer"))

    def ask(party, id, **options):
        request = {"capability": id, "input": {"text": "a", "language": "en"}, **options}
        return party.post("/v1/quotes", request)

    async def quoted(party, id, **options):
        [step] = (await ask(party, id, **options)).json()["steps"]
        return [step["agent"], *step["fallbacks"]]

    def publish(party, id, name="more", **keys):
        return party.post("/v1/agents", manifest(capability(id, **keys), name=name, version="2"))

    assert await quoted(acme, "acme.contracts.review") == ["acme/review"]
    assert (await ask(alice, "acme.contracts.review")).is_error
    assert await quoted(alice, "acme.contracts.review", agent="rival/review") == ["rival/review"]
    [why] = (await rival.read("/v1/agents/rival/review"))["misfits"].values()
    assert "belong to the account" in why
    refusal(await publish(rival, "acme.contracts.review", "review"), 422)

    assert (await alice.read("/v1/capabilities/text.translate"))["contract"]["inputs"] == ["text"]
    assert await quoted(newcomer, "text.translate") == ["newcomer/early"]
    assert (await publish(rival, "text.classify", outputs=["summary"])).is_success
    assert await quoted(newcomer, "text.classify") == ["newcomer/alone"]

    assert await quoted(alice, "image.resize") == ["rival/resize"]
    assert (await publish(rival, "image.resize", "resize")).is_success
    refusal(await publish(rival, "image.crop", "crop"), 422)
    assert (await publish(acme, "legal.sign")).is_success
