"""Commands for what an account keeps in the marketplace: files, webhooks and memory."""

import re

from tests.cli.terminal import data, run, says
from tests.harness import eventually, ok
from tests.harness.memory import Rememberer


async def test_a_file_goes_up_and_comes_down_and_nothing_is_overwritten(folder, customer):
    content = bytes(range(256))
    (folder / "été.tar.gz").write_bytes(content)
    file = await data(customer, "files upload été.tar.gz")
    assert (file["name"], file["media_type"]) == ("été.tar.gz", "application/octet-stream")
    assert file["sha256"] in await says(customer, f"files show {file['id']}")
    assert "not a media type" in await says(customer, "files upload été.tar.gz --type é", exits=1)

    await says(customer, f"files download {file['id']} copy")
    assert (folder / "copy").read_bytes() == content
    assert (await run(customer, f"files download {file['id']} -")).stdout_bytes == content
    assert "File exists" in await says(customer, f"files download {file['id']} copy", exits=1)

    assert file["id"] in await says(customer, "files list")
    await says(customer, f"files delete {file['id']} --yes")
    assert await data(customer, "files list") == []


async def test_a_webhook_is_made_told_and_deleted(market, seller, customer):
    url = market.host(b"").url
    assert "task.done" in await says(customer, f"webhooks create {url} --event task.done", exits=1)
    assert "whsec_" in await says(customer, f"webhooks create {url} --event task.completed")
    [hook] = await data(customer, "webhooks list")
    await seller.sell(ok(word_count=3))
    await customer.task()

    async def is_delivered():
        listed = await says(customer, f"webhooks deliveries {hook['id']}")
        return re.search("task.completed +delivered", listed)

    await eventually(is_delivered)
    assert url in await says(customer, "webhooks list")
    await says(customer, f"webhooks delete {hook['id']} --yes")
    assert await says(customer, "webhooks list") == "No webhooks.\n"


async def test_memory_is_shown_and_erased_by_conversation_by_listing_or_whole(seller, customer):
    agent = await Rememberer.sold_by(seller)
    assert "exactly one" in await says(customer, "memory erase", exits=2)
    for part in ("--conversation a/b", "--agent acme/agent", "--all"):
        await agent.remember(customer, "Likes blue.", conversation="a/b")
        assert re.search("acme/agent +decision +Likes blue", await says(customer, "memory notes"))
        assert re.search("acme/agent .* a/b", await says(customer, "memory conversations"))
        await says(customer, f"memory erase {part} --yes")
        assert await data(customer, "memory notes") == []
