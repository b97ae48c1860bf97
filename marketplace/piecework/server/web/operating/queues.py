"""What waits for the operator's decision."""

from typing import Any

from msgspec import Struct

from piecework.server.backups import recovery
from piecework.server.market import accounts, reviews
from piecework.server.market.callers import Caller
from piecework.server.marketplace import Marketplace
from piecework.server.store.paging import Window
from piecework.server.tasks import failed_undos
from piecework_schemas.pages import Page

_COUNTED = Window(None, 99)


class Queue(Struct, frozen=True):
    title: str
    path: str
    length: int
    #: Whether counting stopped before its end.
    is_longer: bool = False


async def queues_of(market: Marketplace, caller: Caller) -> list[Queue]:
    async with market.database.connection() as connection:
        sellers = await accounts.page(connection, caller, _COUNTED, waiting=True)
        undos = await failed_undos.page(connection, caller, _COUNTED)
    contests = await market.contests.page(caller, _COUNTED, status="open")
    fields = sum(len(batch.names) for batch in reviews.batches(market.dictionary, caller))
    status = await recovery.status_for(market, caller)
    unconfirmed = [status.payouts_confirmed, status.keys_confirmed].count(False)
    restore = Queue("To confirm after a restore", "/operate/recovery", unconfirmed)
    return [
        *([restore] if unconfirmed else []),
        _queue("Sellers to admit", "/operate/accounts", sellers),
        Queue("Fields to review", "/operate/fields", fields),
        _queue("Contested tasks", "/operate/cases", contests),
        _queue("Failed undos", "/operate/cases/undos", undos),
    ]


def _queue(title: str, path: str, found: Page[Any]) -> Queue:
    return Queue(title, path, len(found.items), is_longer=bool(found.next))
