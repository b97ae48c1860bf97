"""Rotating PIECEWORK_SECRET_KEY."""

import pytest

from tests.harness.imports import INTEGER, TEXT, api, imported, upstream

OLD, NEW = "o" * 32, "n" * 32


async def test_credentials_move_to_a_new_key_with_no_call_failing(deployment, caplog):
    before = await deployment.start(secret_key=f"{OLD},{NEW}")
    seller, customer = await before.account("acme"), await before.account("alice", "1.00")

    async def key_sent_by(market):
        await market.inner.mirror.refresh()
        assert (await customer.at(market).task(capability="acme.books.count"))["error"] is None
        return served.last_key

    async with upstream(word_count=3) as served:
        document = api(("count", {"text": TEXT}, {"word_count": INTEGER}), url=served.url)
        await imported(
            seller, document, credential="upstream-key", choices={"visibility": "public"}
        )
        await deployment.start(secret_key=NEW)
        assert "does not open 1 upstream credentials, such as that of acme/books" in caplog.text

        during = await deployment.start(secret_key=f"{NEW}, {OLD}")
        after = await deployment.start(secret_key=NEW)

        for market in (before, during, after):
            assert await key_sent_by(market) == "Bearer upstream-key"
    assert caplog.text.count("does not open") == 1
    with pytest.raises(ValueError, match="each key between commas"):
        deployment.settings(secret_key=f"{NEW},short")
