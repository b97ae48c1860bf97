"""An automatic top-up's stored terms, and the changes of status that events cause."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Row, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.billing.context import BillingContext
from piecework.server.db.database import among
from piecework.server.db.tables.billing import auto_topups
from piecework.server.db.tables.market import accounts
from piecework_metering.statements.periods import Month
from piecework_metering.topups.saved_cards import SavedCards
from piecework_metering.topups.tables import topups
from piecework_schemas.money import ZERO, Money
from piecework_schemas.topups import AutoTopUp

Stored = Row[*tuple[Any, ...]]

TAKEN_BACK = "A top-up was refunded or disputed."
AT_LIMIT = "Another top-up would pass the monthly limit."
NO_CARD = {"payment_method": None, "card": None}
NO_SESSION = {"session_id": None, "url": None}


async def find(
    connection: AsyncConnection, account_id: str, *, lock: bool = False
) -> Stored | None:
    query = select(auto_topups, accounts.c.time_zone).join_from(auto_topups, accounts)
    query = query.where(accounts.c.id == account_id)
    return (
        await connection.execute(query.with_for_update(of=auto_topups) if lock else query)
    ).first()


async def change(connection: AsyncConnection, account_id: str, **values: object) -> None:
    await connection.execute(update(auto_topups).filter_by(account_id=account_id).values(values))


async def charged_this_month(connection: AsyncConnection, stored: Stored, now: datetime) -> Money:
    """A payment that may yet succeed counts, and so does one that was refunded."""
    topup, start = topups.c, Month.at(now, stored.time_zone).previous.end(stored.time_zone)
    total = select(func.sum(topup.amount)).where(
        topup.owner_id == stored.account_id,
        topup.session_id.is_(None),
        topup.status.not_in(("failed", "expired")),
        func.coalesce(topup.paid_at, topup.created_at) >= start,
    )
    return Money(await connection.scalar(total) or 0)


async def view(connection: AsyncConnection, account_id: str, now: datetime) -> AutoTopUp:
    if not (stored := await find(connection, account_id)):
        return AutoTopUp(status="off", charged_this_month=ZERO)
    is_new_month = stored.reason == AT_LIMIT and stored.due_at <= now
    return AutoTopUp(
        reason=None if is_new_month else stored.reason,
        status=stored.status,
        threshold=Money(stored.threshold),
        amount=Money(stored.amount),
        monthly_limit=Money(stored.monthly_limit),
        card=stored.card,
        url=stored.url,
        charged_this_month=await charged_this_month(connection, stored, now),
        consented_at=stored.consented_at,
    )


async def stop(
    connection: AsyncConnection,
    context: BillingContext,
    account_id: str,
    reason: str,
    *,
    drops_card: bool = False,
) -> None:
    """Stops it if it is on, and tells its owner, who alone can turn it on again."""
    running = update(auto_topups).filter_by(account_id=account_id, status="on")
    stopped = running.values(status="stopped", reason=reason, **(NO_CARD if drops_card else {}))
    if (await connection.execute(stopped)).rowcount:
        shown = await view(connection, account_id, context.clock.now())
        await context.webhooks.emit(connection, account_id, "auto_topup.stopped", shown)


async def stop_after_restore(connection: AsyncConnection, account_ids: Collection[str]) -> None:
    """The backup has terms that their owners have since changed or withdrawn."""
    reason = "The marketplace was restored from a backup that has your earlier terms."
    stale = update(auto_topups).where(
        among(auto_topups.c.account_id, account_ids), auto_topups.c.status != "off"
    )
    await connection.execute(stale.values(status="stopped", reason=reason, **NO_CARD, **NO_SESSION))


async def follow_setup(context: BillingContext, session_id: str) -> None:
    """Turns it on if its card has been saved in this session. Any other session is ignored."""
    this, api = auto_topups.c.session_id == session_id, context.stripe.api
    async with context.database.connection() as connection:
        if not (api and await connection.scalar(select(auto_topups.c.account_id).where(this))):
            return
    session, waiting = await SavedCards(api).setup(session_id), update(auto_topups).where(this)
    if card := session.saved:
        ended = waiting.values(status="on", payment_method=card.id, card=card.label, **NO_SESSION)
    elif session.status == "expired":
        ended = waiting.values(status="stopped", reason="No card was saved.", **NO_SESSION)
    else:
        return
    async with context.database.connection() as connection:
        await connection.execute(ended)
