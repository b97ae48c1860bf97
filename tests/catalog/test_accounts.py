"""Accounts and their keys."""

import hashlib

import asyncpg

from tests.harness import Party, eventually, manifest, ok
from tests.harness.refusals import refusal


async def test_only_the_operator_opens_lists_and_credits_accounts(market, customer):
    operator, credit = market.operator, {"amount": "2.50", "reason": "A gift"}

    refusal(await customer.post("/v1/accounts", {"name": "bob"}), 403)
    refusal(await customer.get("/v1/accounts"), 403)
    refusal(await customer.post("/v1/accounts/alice/credits", credit), 403)
    refusal(await market.stranger.get("/v1/account"), 401)
    refusal(await Party(market, None, "pw_guess").get("/v1/account"), 401)
    assert "taken" in refusal(await operator.post("/v1/accounts", {"name": "alice"}), 409)
    assert "name" in refusal(await operator.post("/v1/accounts", {"name": "No Good"}), 400)
    refusal(await operator.post("/v1/accounts/nobody/credits", credit), 404)

    for _ in range(2):
        await operator.send("/v1/accounts/alice/credits", credit, headers={"Idempotency-Key": "k"})
    assert (await customer.balance())["available"] == "3.500000"
    accounts = (await operator.read("/v1/accounts"))["items"]
    assert {each["name"]: each["operator"] for each in accounts} == {
        "alice": False,
        "operator": True,
    }


async def test_a_key_is_shown_once_and_stored_as_a_digest(deployment, customer):
    key = await customer.new_key()

    listed = await customer.get("/v1/keys")
    assert key.key_id in listed.text
    assert "pw_" not in listed.text
    database = await asyncpg.connect(deployment.database_url)
    row = await database.fetchrow("SELECT *, k::text FROM api_keys k WHERE id = $1", key.key_id)
    await database.close()
    assert row["digest"] == hashlib.sha256(key.key.encode()).digest()
    assert key.key.removeprefix("pw_") not in row["k"]


async def test_a_key_has_its_scopes_and_can_give_no_more(market, seller, customer):
    await seller.sell(ok(word_count=3))
    reader, buyer = await customer.new_key(scopes=["read"]), await customer.new_key(scopes=["buy"])
    keeper = await customer.new_key(scopes=["read", "manage"])

    assert (await buyer.task())["status"] == "completed"
    assert (await reader.balance())["available"] == "0.900000"
    assert '"buy"' in refusal(await reader.order(), 403)
    assert '"read"' in refusal(await buyer.get("/v1/balance"), 403)
    assert '"sell"' in refusal(await buyer.post("/v1/agents", manifest()), 403)
    assert '"manage"' in refusal(await buyer.post("/v1/keys", {"name": "more"}), 403)
    refusal(await reader.delete(f"/v1/keys/{buyer.key_id}"), 403)
    assert "buy" in refusal(await keeper.post("/v1/keys", {"name": "k", "scopes": ["buy"]}), 403)
    assert (await keeper.send("/v1/keys", {"name": "k"}))["scopes"] == ["read", "manage"]
    watcher = await market.operator.new_key(scopes=["read"])
    await watcher.read("/v1/accounts")
    refusal(await watcher.post("/v1/accounts", {"name": "bob"}), 403)
    refusal(await watcher.post("/v1/accounts/acme/suspend", {"reason": "No."}), 403)


async def test_a_revoked_key_stops_working_on_every_process(deployment, customer):
    key = await customer.new_key()
    elsewhere = key.at(await deployment.start())
    await elsewhere.balance()

    assert (await customer.delete(f"/v1/keys/{key.key_id}")).status_code == 204

    async def is_refused():
        return (await elsewhere.get("/v1/balance")).status_code == 401

    refusal(await key.get("/v1/balance"), 401)
    await eventually(is_refused)
    assert key.key_id not in (await customer.get("/v1/keys")).text


async def test_one_account_never_sees_anothers_things(seller, rival, customer):
    await seller.sell(ok(word_count=3))
    task, key = await customer.task(), await customer.new_key()

    for path in (f"/v1/tasks/{task['id']}", f"/v1/tasks/{task['id']}/routing"):
        refusal(await rival.get(path), 404)
    refusal(await rival.delete(f"/v1/keys/{key.key_id}"), 404)
    refusal(await rival.post("/v1/agents/acme/agent/pause"), 404)
    refusal(await rival.post("/v1/agents/acme/agent/credentials", {"version": "1.0.0"}), 404)
    assert (await rival.read("/v1/tasks"))["items"] == []
    assert key.key_id not in (await rival.get("/v1/keys")).text
    assert (await key.read("/v1/account"))["name"] == "alice"
