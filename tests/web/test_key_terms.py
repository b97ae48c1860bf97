"""A key's suffix, last use, expiry and editable budget."""

import asyncio
from datetime import UTC, datetime, timedelta

from piecework import Client
from tests.harness.clocks import SkippingClock
from tests.harness.endpoints import ok


async def listed(owner, party):
    keys = (await owner.read("/v1/keys"))["items"]
    return next((key for key in keys if key["id"] == party.key_id), None)


async def edit(owner, party, **changes):
    return await owner.request("PATCH", f"/v1/keys/{party.key_id}", json=changes)


async def test_a_key_shows_its_suffix_and_last_use_which_no_request_writes(
    deployment, customer, sql
):
    key, other = await customer.new_key(), await deployment.start()
    shown = await listed(customer, key)
    assert (shown["suffix"], shown["last_used_at"]) == (key.key[-4:], None)
    await key.at(other).balance()
    assert not await sql.fetchval("SELECT last_used_at FROM api_keys WHERE id = $1", key.key_id)
    await other.stop()
    first = (await listed(customer, key))["last_used_at"]
    await key.balance()
    assert shown["created_at"] < first < (await listed(customer, key))["last_used_at"]


async def test_a_key_expires_with_its_sessions_and_cannot_outlast_itself(deployment, read, sql):
    market = await deployment.start(clock := SkippingClock())
    owner, soon = await market.account("alice"), datetime.now(UTC) + timedelta(hours=1)
    for faulty in ("2001-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "2999-01-01T00:00:00", 5):
        refusal = await owner.post("/v1/keys", {"name": "k", "expires_at": faulty})
        assert (refusal.status_code, "expires_at" in refusal.text) == (400, True)
    key, extended = [await owner.new_key(expires_at=soon.isoformat()) for _ in range(2)]
    child, reader = await key.new_key(), await read(market, key)
    assert datetime.fromisoformat((await child.read("/v1/key"))["expires_at"]) == soon
    assert (await edit(key, key, expires_at="2999-01-01T00:00:00Z")).status_code == 403
    assert (await edit(key, key, expires_at=None)).json()["expires_at"]
    assert not (await edit(owner, extended, expires_at=None)).json()["expires_at"]

    clock.seconds += 3_601
    for party in (key, child):
        refusal = await party.get("/v1/balance")
        assert (refusal.status_code, "expired" in refusal.text) == (401, True)
        assert not await listed(owner, party)
    await reader.open("/wallet")
    assert reader.path == "/sign-in"
    await extended.balance()
    await market.inner.keys.revoke_expired()
    assert await sql.fetchval("SELECT count(revoked_at) FROM api_keys") == 2


async def test_an_edited_budget_counts_what_is_spent_and_held(market, seller, customer, read):
    released = asyncio.Event()

    async def wait_then_count(_):
        await released.wait()
        return ok(word_count=1)

    def budget(amount, period="day"):
        return {"amount": amount, "period": period}

    await seller.sell(wait_then_count)
    key = await customer.new_key()
    reader = await read(market, key)
    assert (await edit(key, key, budget=budget("1"))).status_code == 400
    assert (await edit(seller, key, budget=None)).status_code == 404
    assert "manage" not in (await edit(customer, key, budget=budget("0.30"))).json()["scopes"]
    assert (await edit(key, key, budget=None)).status_code == 403
    await reader.open("/wallet")
    assert reader.path == "/sign-in", "Its session would have had no budget."

    running = [await key.task(wait=0) for _ in range(2)]
    lowered = (await edit(customer, key, budget=budget("0.15"))).json()["budget"]
    assert (lowered["held"], lowered["left"]) == ("0.200000", "0.000000")
    released.set()
    for task in running:
        await key.wait_for(task)
    assert (await key.order()).status_code == 402
    await edit(customer, key, budget=budget("0.30"))
    assert [(await key.order()).status_code for _ in range(2)] == [201, 402]
    await edit(customer, key, budget=budget("0.10", "total"))
    assert [(await key.order()).status_code for _ in range(2)] == [201, 402]
    await edit(customer, key, budget=budget("0.30"))
    assert (await key.order()).status_code == 402
    await edit(customer, key, budget=None)
    assert (await key.order()).status_code == 201


async def test_the_client_and_the_pages_set_a_keys_terms(market, customer, read):
    later = datetime(2999, 1, 2, 3, tzinfo=UTC)

    def make_and_edit():
        with Client(market.url, customer.key) as client:
            key = client.create_key("a", budget={"amount": "5", "period": "day"}, expires_at=later)
            return key, client.edit_key(key.id, name="b", budget=None)

    made, edited = await asyncio.to_thread(make_and_edit)
    assert (str(made.budget.left), made.expires_at) == ("5.000000", later)
    assert (edited.name, edited.budget, edited.expires_at) == ("b", None, later)

    reader, form = await read(market, customer), f"/keys/{made.id}/edit"
    for typed, shown in [
        ({"amount": "7"}, "2 Jan 2999, 03:00"),
        ({"expires_at": "2998-05-06"}, "6 May 2998"),
    ]:
        await reader.open(form)
        await reader.submit(form, **typed)
        assert f"Expires {shown}" in reader.text
        assert f"pw_…{made.suffix}" in reader.text
        assert "7.00 left" in reader.text
    assert await reader.submit("/keys", name="c", expires_at="soon") == 400
    await reader.submit("/keys", name="c", expires_at="2997-01-01")
    assert "1 Jan 2997" in reader.text
