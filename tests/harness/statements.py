"""A marketplace whose date a test sets, and ways to read its books."""

import csv
import io
from datetime import datetime
from decimal import Decimal

from pypdf import PdfReader

from piecework.server.clock import Clock
from tests.harness.endpoints import ok


class SetClock(Clock):
    def __init__(self, moment):
        self.set(moment)

    def set(self, moment):
        self.moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment

    def now(self):
        return self.moment


class Shop:
    """`customer` has 10.00, and `seller` has an agent at 0.10."""

    @classmethod
    async def open(cls, deployment, moment, time_zone="UTC"):
        shop = cls()
        shop.clock = SetClock(moment)
        shop.market = await deployment.start(shop.clock)
        shop.operator = shop.market.operator
        shop.seller = await shop.market.account("acme")
        shop.customer = await shop.market.account("alice", credit="10")
        await move(shop.customer, time_zone)
        await shop.seller.sell(ok(word_count=3))
        return shop

    async def buy(self, at=None, party=None, **request):
        self.clock.set(at or self.clock.moment)
        task = await (party or self.customer).task(**request)
        assert task["status"] == "completed", task
        return task["id"]

    async def close(self, at=None):
        self.clock.set(at or self.clock.moment)
        return (await self.operator.send("/v1/statements/close"))["closed"]

    async def sum_up(self):
        assert await self.market.inner.statements.catch_up()


async def move(party, time_zone):
    response = await party.request("PATCH", "/v1/account", json={"time_zone": time_zone})
    assert response.is_success, response.text


async def every(party, path, limit=100, **query):
    items, cursor = [], ""
    while cursor is not None:
        page = await party.read(path, params={"limit": limit, "cursor": cursor, **query})
        items, cursor = items + page["items"], page["next"]
    return items


async def statement(party, month, book="wallet"):
    """With its `lines`, which must add up to it."""
    path = f"/v1/statements/{book}/{month}"
    found = await party.read(path)
    lines = await every(party, f"{path}/lines", limit=5)
    moved = Decimal(found["closing_balance"]) - Decimal(found["opening_balance"])
    assert added(lines) == added(found["totals"]) == moved
    assert (len(lines), sum(e["late"] for e in lines)) == (found["entries"], found["late_entries"])
    fees = abs(added(line for line in lines if line["kind"] == "fee"))
    assert {added(uses, "earned") for uses in found["usage"].values()} == {fees}
    sales = [line for line in lines if line["kind"].endswith(("fee", "cut")) and line["agent"]]
    assert added(found["subtotals"], "net") == added(sales) * (-1 if book == "wallet" else 1)
    return found | {"lines": lines}


async def csv_rows(party, month, book="wallet"):
    response = await party.get(f"/v1/statements/{book}/{month}/csv")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def pdf_text(content):
    return " ".join(
        " ".join(page.extract_text() for page in PdfReader(io.BytesIO(content)).pages).split()
    )


def added(items, name="amount"):
    return sum(Decimal(item[name]) for item in items)


def tasks_on(found):
    return [line["task_id"] for line in found["lines"] if line["kind"] == "fee"]
