"""Transcripts of commands against a real marketplace."""

import asyncio
import json
import re

from tests.cli.terminal import data, environment, piecework, says
from tests.harness import capability, eventually, failure, manifest, ok
from tests.harness.servers import PIECEWORK, clean_environment, end


async def test_a_newcomer_earns_a_fee_and_sigterm_ends_the_agent(folder, seller, customer):
    piecework("init")
    process = await asyncio.create_subprocess_exec(
        PIECEWORK, "run", "agent.py", env=clean_environment() | environment(seller)
    )
    try:
        await eventually(lambda: is_on_sale(customer))
        printed = await says(customer, "call text.count_words text='one two three'")
        process.terminate()
        assert await process.wait() == 0
    finally:
        await end(process)
    assert printed.startswith("word_count: 3\n")
    assert "acme/word-counter: verified" in printed
    assert re.search(r"Total +0\.001000", printed)
    assert re.search(r"Earnings +0\.000850 USD", await says(seller, "balance"))
    assert "offline" in await says(customer, "agents list")


async def is_on_sale(customer):
    return "available" in await says(customer, "agents list --capability text.count_words")


async def test_values_are_typed_and_a_repeat_pays_nothing(seller, customer):
    endpoint = await seller.sell(
        ok(summary="s"), inputs=["text", "word_count"], outputs=["summary"]
    )
    line = "call text.count_words plain_text=@- word_count=3 --prefer cost --idempotency-key k"
    first, again = [await data(customer, line, input="3") for _ in range(2)]
    assert [call["input"] for call in endpoint.calls] == [{"text": "3", "word_count": 3}]
    assert first == again == await data(customer, f"tasks show {first['id']}")
    assert first["id"] in await says(customer, "tasks list")
    assert (await data(customer, "balance"))["available"] == "0.900000"


async def test_exit_codes_tell_a_failed_task_from_a_refusal(market, seller, customer):
    await seller.sell(failure(message="It \x1b[2Jbroke."))
    call = "call text.count_words text=a"
    printed = await says(customer, call, exits=3)
    assert "acme/agent: error" in printed
    assert "\x1b" not in printed
    assert (await data(customer, call, exits=3))["status"] == "failed"
    assert "price_above_cap" in await says(customer, f"{call} --max-price 0.01", exits=1)
    assert "not an amount" in await says(customer, f"{call} --max-price 1,5", exits=1)
    misspelt = await says(customer, "call a.b txet=a", exits=1)
    assert re.search('invalid_input.*Did you mean "text"', misspelt)
    assert "PIECEWORK_API_KEY" in await says(market.stranger, call, exits=1)
    await market.stop()
    assert "No marketplace answers" in await says(customer, call, exits=4)


async def test_an_agents_output_cannot_steer_the_terminal_or_pass_for_a_receipt(seller, customer):
    await seller.sell(ok(summary="\x1b]0;title\x07\nReceipt [bold]free"), outputs=["summary"])
    printed = await says(customer, "call text.count_words text=a")
    assert printed.startswith("summary:\n    \\u001b]0;title\\u0007\n    Receipt [bold]free\n")


async def test_a_running_task_is_cancelled(seller, customer):
    endpoint = await seller.sell(lambda call: asyncio.Event().wait())
    task = await customer.task(wait=0)
    await eventually(lambda: endpoint.calls)
    assert task["id"] in await says(customer, f"tasks cancel {task['id']}")
    assert (await customer.wait_for(task))["status"] == "cancelled"


async def test_a_manifest_is_published_paused_and_resumed(market, seller):
    runtime = {"kind": "http", "url": market.host(ok()).url}
    text = json.dumps(manifest(capability(), runtime=runtime))
    assert re.search("Signing secret +whsec_", await says(seller, "publish -", input=text))
    assert await says(seller, "agents pause agent") == "acme/agent is paused.\n"
    shown = await says(market.stranger, "agents show acme/agent")
    assert re.search("State +paused", shown)
    assert runtime["url"] not in shown
    assert (await data(seller, "agents resume acme/agent"))["status"] == "active"


async def test_a_field_is_proposed_and_approved(market, seller):
    schema = '{"type": "number", "minimum": 0.5}'
    await says(seller, f"fields propose hat_size --description A. --schema '{schema}' --alias hat")
    assert "hat_size" in await says(market.operator, "fields list --status proposed")
    assert "forbidden" in await says(seller, "fields approve hat_size", exits=1)
    await says(market.operator, "fields approve hat_size")
    assert (await data(seller, "fields show hat"))["schema"] == json.loads(schema)
    assert {"hat_size", "word_count"} < {
        each["name"] for each in await data(seller, "fields list --all")
    }


async def test_an_account_is_opened_and_credited(market):
    assert "API key" in await says(market.operator, "accounts create bob")
    for _ in range(2):
        after = await data(market.operator, "accounts credit bob 2.5 --idempotency-key once")
        assert after["available"] == "2.500000"
    assert re.search("^bob ", await says(market.operator, "accounts list"), re.MULTILINE)


async def test_a_key_is_made_and_revoked(seller):
    key = await data(seller, "keys create spare --scope read")
    assert key["scopes"] == ["read"]
    assert re.search(f"{key['id']} .* read +- +acme +spare", await says(seller, "keys list"))
    await says(seller, f"keys edit {key['id']} --budget 5 --period day --expires 2999-01-01")
    edited = await data(seller, f"keys edit {key['id']} --budget 7")
    assert (edited["budget"]["amount"], edited["budget"]["period"]) == ("7.000000", "day")
    assert re.search(f"pw_...{key['api_key'][-4:]} .* 2999-", await says(seller, "keys list"))
    edited = await data(seller, f"keys edit {key['id']} --budget none --expires never")
    assert (edited["budget"], edited["expires_at"]) == (None, None)
    await says(seller, f"keys revoke {key['id']} --yes")
    assert key["id"] not in await says(seller, "keys list")


async def test_publishing_an_earlier_version_says_that_it_is_not_current(seller):
    first, second = (json.dumps(manifest(version=version)) for version in ("1", "2"))
    for text in (first, second, second):
        assert "not the current" not in await says(seller, "publish -", input=text)
    printed = await says(seller, "publish -", input=first)
    assert "1 was published before, and is not the current version. 2 is." in printed
    assert "piecework agents rollback acme/agent 1" in printed
