"""Receipts, the usage report, lists of entries, and the operator's revenue report and audit."""

from collections.abc import AsyncIterator, Sequence
from typing import get_args

from msgspec.structs import asdict
from sqlalchemy import select

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.billing.context import BillingContext
from piecework.server.billing.statements import csv_export, queries
from piecework.server.billing.statements.queries import DateFilter, name_uses, one_of
from piecework.server.db.pagination import PageRequest
from piecework.server.db.tables.market import accounts as account_rows
from piecework.server.db.tables.tasks import tasks
from piecework.server.jobs import BackgroundJobs
from piecework.server.tasks import packing
from piecework.server.tasks.audit import audit_books, seal_month
from piecework.server.tasks.queries import no_such_task, visible
from piecework_metering import ledger
from piecework_metering.statements import lines, months, revenue, usage
from piecework_metering.statements.periods import FilteredSpan, Span
from piecework_schemas.accounts import Audit
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.statements import (
    AccountBook,
    Facet,
    Line,
    PlatformBook,
    Receipt,
    RevenueReport,
    Total,
    Usage,
)

_SEAL_SECONDS = 3600


class Reports:
    def __init__(self, context: BillingContext, heavy_jobs: HeavyJobs) -> None:
        self._context = context
        self._heavy_jobs = heavy_jobs

    def start(self, background: BackgroundJobs) -> None:
        background.every(_SEAL_SECONDS, self.seal_month, name="Reports.seal_month")

    async def receipt(self, caller: Caller, task_id: str) -> Receipt:
        caller.require("read", "buy")
        query = select(tasks.c.state, tasks.c.created_at, account_rows.c.name).where(
            visible(caller, task_id), account_rows.c.id == tasks.c.account_id
        )
        async with self._context.database.snapshot() as connection:
            if not (task := (await connection.execute(query)).first()):
                raise no_such_task(task_id)
            state = packing.unpack(task.state)
            shown = [step.shown for step in state.steps if not step.is_group]
            steps = await lines.itemise(connection, task_id, shown)
        return Receipt(
            task_id=task_id,
            status=state.status,
            account=task.name,
            currency=self._context.settings.currency,
            created_at=task.created_at,
            finished_at=state.finished_at,
            steps=steps,
            total=Money(sum(step.total for step in steps)),
            compensation=Money(sum(step.compensation for step in steps)),
            refunded=Money(sum(refund.amount for step in steps for refund in step.refunds)),
            net=Money(sum(step.net for step in steps)),
        )

    async def usage(
        self,
        caller: Caller,
        when: DateFilter,
        *,
        book: str = "wallet",
        by: str = "day",
        daily: bool = False,
        account: str | None = None,
    ) -> Usage:
        """With `daily`, each key, capability or agent has a row for each day that it was used."""
        name = one_of("book", book, get_args(AccountBook))
        facets: tuple[Facet, ...] = ("day", *usage.FACETS[name])
        facet = one_of("by", by, facets)
        turn = self._heavy_jobs.turn(caller.account_id)
        async with turn, self._context.database.snapshot() as connection:
            owner = await accounts.readable(connection, caller, account)
            days, read = (
                when.days(owner.time_zone, self._context.clock.now()),
                ledger.Book(owner.id, name),
            )
            rows = await usage.over_days(connection, read, days, facet, daily=daily)
            await name_uses(connection, rows)
        return Usage(
            account=owner.name,
            book=name,
            currency=self._context.settings.currency,
            time_zone=days.time_zone,
            first_day=days.first,
            last_day=days.last,
            by=facet,
            total=usage.total(rows),
            rows=rows,
        )

    async def entries(
        self,
        caller: Caller,
        when: DateFilter,
        window: PageRequest,
        *,
        book: str = "wallet",
        account: str | None = None,
        kinds: Sequence[str] = (),
    ) -> Page[Line]:
        """The newest first. `kinds` has the beginnings of the kinds of entry that are wanted."""
        span = FilteredSpan(**asdict(await self._span(caller, when, book, account)), kinds=[*kinds])
        return await queries.page_of_lines(self._context.database, span, window)

    async def entries_csv(
        self, caller: Caller, when: DateFilter, book: str, kinds: Sequence[str]
    ) -> AsyncIterator[bytes]:
        span = FilteredSpan(**asdict(await self._span(caller, when, book)), kinds=[*kinds])
        lines = queries.batches(self._context.database, span)
        pieces = csv_export.pieces(lines, self._context.settings.currency, caller.time_zone)
        return self._heavy_jobs.in_turns(caller.account_id, pieces)

    async def totals(self, caller: Caller, when: DateFilter, book: str) -> list[Total]:
        span = await self._span(caller, when, book)
        turn = self._heavy_jobs.turn(caller.account_id)
        async with turn, self._context.database.snapshot() as connection:
            return await months.totals_in(connection, span)

    async def _span(
        self, caller: Caller, when: DateFilter, book: str, account: str | None = None
    ) -> Span:
        """The platform's own books are for the operator."""
        name = one_of("book", book, get_args(AccountBook) + get_args(PlatformBook))
        if is_platforms := name in get_args(PlatformBook):
            caller.require_operator("read")
        async with self._context.database.connection() as connection:
            owner = await accounts.readable(connection, caller, None if is_platforms else account)
        starts_at, *_, ends_at = when.days(owner.time_zone, self._context.clock.now()).bounds()
        owner_id = ledger.REVENUE.owner_id if is_platforms else owner.id
        return Span(owner_id=owner_id, book=name, starts_at=starts_at, ends_at=ends_at)

    async def revenue(self, caller: Caller, when: DateFilter) -> RevenueReport:
        caller.require_operator("read")
        turn = self._heavy_jobs.turn(caller.account_id)
        async with turn, self._context.database.snapshot() as connection:
            days = when.days(caller.time_zone, self._context.clock.now())
            return await revenue.report(connection, days, self._context.settings.currency)

    async def audit(self, caller: Caller, *, from_seal: bool = False) -> Audit:
        caller.require_operator("read")
        async with self._heavy_jobs.turn("audit"):
            return await audit_books(self._context.database, from_seal=from_seal)

    async def seal_month(self) -> None:
        await seal_month(self._context.database, self._context.clock.now())
