import json
import re
from contextlib import AsyncExitStack

import pytest

from piecework.server.tasks.audit import audit_database
from piecework_schemas import limits
from tests.harness.endpoints import ok
from tests.harness.files import download, granted, upload
from tests.harness.protocols import SECRET_KEY, ids_of, imported
from tests.harness.servers import Deployment


@pytest.fixture
async def market(deployment):
    return await deployment.start(secret_key=SECRET_KEY)


@pytest.fixture
async def far(market, services, new_database, tmp_path_factory):
    """Another marketplace, with a database of its own."""
    async with new_database() as url:
        async with AsyncExitStack() as stack:
            home = tmp_path_factory.mktemp("far")
            yield await Deployment(services, url, market.host, home, stack).start(
                secret_key=SECRET_KEY
            )
        assert (await audit_database(url)).problems == []


async def test_another_marketplaces_listing_is_bought_through_each_door(far, seller, customer):
    maker, buyer = await far.account("maker"), await far.account("acme", credit="1.00")
    await maker.sell(lambda call: ok(word_count=len(call["input"]["text"].split())), price="0.02")
    gateways = {
        "mcp": (f"{far.url}/mcp?agent=maker/agent", None),
        "a2a": (f"{far.url}/a2a/maker/agent", None),
        "openai": (f"{far.url}/openai/v1", "text.count_words"),
    }
    for kind, (url, target) in gateways.items():
        draft = await imported(seller, kind, url, buyer.key, target=target, name=f"by-{kind}")
        assert draft["proposed_fields"] == [], kind
        (id,) = ids_of(draft).values()
        assert (await customer.task(capability=id))["output"] == {"word_count": 3}
    assert (await seller.balance())["earnings"] == "0.255000"
    assert (await buyer.balance())["available"] == "0.940000"
    assert (await maker.balance())["earnings"] == "0.051000"


async def test_files_and_questions_pass_between_marketplaces(far, seller, customer):
    async def stamp(call):
        if not call.get("replies"):
            return {"status": "input_required", "question": "Which stamp?"}
        agent = granted(far, call)
        content = await download(agent, call["input"]["document_file"])
        return ok(report_file=await upload(agent, content + call["replies"][0]["message"].encode()))

    maker, buyer = await far.account("maker"), await far.account("acme", credit="1.00")
    await maker.sell(stamp, id="stamp", inputs=["document_file"], outputs=["report_file"])
    draft = await imported(seller, "a2a", f"{far.url}/a2a/maker/agent", buyer.key)
    by_mcp = {"kind": "mcp", "source_url": f"{far.url}/mcp", "credential": buyer.key}
    skipped = (await seller.send("/v1/imports", by_mcp | {"dry_run": True}))["skipped"]
    assert "only by A2A" in {each["name"]: each["reason"] for each in skipped}["stamp"]
    given = {"document_file": await upload(customer, b"Form: ")}
    task = await customer.task(capability=ids_of(draft)["stamp"], input=given)
    assert [question["text"] for question in task["questions"]] == ["Which stamp?"]
    path, wait = f"/v1/tasks/{task['id']}/reply", {"Prefer": "wait=60"}
    task = await customer.send(path, {"message": "approved"}, headers=wait)
    assert await download(customer, task["output"]["report_file"]) == b"Form: approved"
    assert (await buyer.balance())["available"] == "0.900000"


def turned_to_the_relay(published):
    runtime = json.dumps(published["runtime"]).replace("loop/agent", "loop/relay")
    runtime = re.sub(r"text([._])count_words", r"loop\1relay", runtime)
    return published | {"version": "2.0.0", "runtime": json.loads(runtime)}


@pytest.mark.parametrize("kind", ["mcp", "a2a", "openai"])
async def test_a_loop_ends_with_nobody_charged_and_no_retry(market, far, customer, kind):
    sellers = [await each.account("loop", credit="1.00") for each in (market, far)]
    for seller in sellers:
        await seller.sell(ok(word_count=1), name="agent")
    paths = {"mcp": "/mcp?agent=loop/agent", "a2a": "/a2a/loop/agent", "openai": "/openai/v1"}
    target = "text.count_words" if kind == "openai" else None
    operation = "text_count_words" if kind == "mcp" else "text.count_words"
    choices = {"name": "relay", "offer_as": {operation: "loop.relay"}}
    for seller, other in (sellers, sellers[::-1]):
        source = other.market.url + paths[kind]
        draft = await imported(seller, kind, source, other.key, target=target, **choices)
        await seller.send("/v1/agents", turned_to_the_relay(draft["manifest"]))
        # Otherwise it would stand by, and answer in place of the loop.
        await seller.send("/v1/agents/loop/relay/retire", {"version": draft["manifest"]["version"]})

    task = await customer.task(capability="loop.relay", input={"text": "round and round"})
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")
    assert "import each other in a loop" in task["error"]["detail"]
    hired = [each for seller in sellers for each in (await seller.read("/v1/tasks"))["items"]]
    assert len(hired) == limits.MARKETPLACE_HOPS - 1
    for seller in sellers:
        balance = await seller.balance()
        assert (balance["available"], balance["earnings"]) == ("1.000000", "0.000000")
