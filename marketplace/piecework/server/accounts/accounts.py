"""Opening accounts, finding them, and granting or taking back credit."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from msgspec import UNSET
from msgspec.structs import asdict
from sqlalchemy import Row, exists, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import keys, prefixes
from piecework.server.accounts.authentication import OPERATOR, digest
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.task_defaults import TaskDefaults, stored_defaults
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts, listings
from piecework.server.db.tables.signin import members
from piecework_metering import ledger, wallet_credit
from piecework_metering.statements import months
from piecework_schemas import wire
from piecework_schemas.accounts import (
    Account,
    AccountChange,
    AccountRequest,
    Balance,
    CreditRequest,
    DebitRequest,
    KeyRequest,
    NewAccount,
)
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, did_you_mean, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import ListingName, Slug, new_id
from piecework_schemas.pages import Page

_FIRST_COLUMNS = ("id", "name", "operator", "admitted", "created_at")
_NONE = TaskDefaults()


@dataclass(frozen=True)
class Accounts:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    currency: str
    #: Is given an account's id, its old and its new time zone, and the time, before the commit.
    on_move: Callable[[AsyncConnection, str, str, str, datetime], Awaitable[None]]

    async def create(self, caller: Caller, request: AccountRequest) -> NewAccount:
        caller.require_operator("manage")
        now = self.clock.now()
        async with self.database.transaction() as connection:
            account = await register(connection, request, now)
            key = await keys.issue(connection, account.id, KeyRequest("first key"), now)
        return NewAccount(**asdict(account), api_key=key.api_key)

    async def own(self, caller: Caller) -> Account:
        async with self.database.connection() as connection:
            return await named(connection, caller.account_name)

    async def page(
        self, caller: Caller, window: PageRequest, *, containing: str = "", waiting: bool = False
    ) -> Page[Account]:
        """Those that are `waiting` have a listing, and are neither admitted nor suspended."""
        caller.require_operator("read")
        query, row = select(accounts), accounts.c
        if containing:
            query = query.where(row.name.contains(containing.strip().lower(), autoescape=True))
        if waiting:
            sells = exists().where(listings.c.account_id == row.id)
            query = query.where(~row.admitted, row.suspension.is_(None), sells)
        async with self.database.connection() as connection:
            return await newest_first(connection, query, row.id, window, _account)

    async def own_balance(self, caller: Caller) -> Balance:
        caller.require("read")
        async with self.database.connection() as connection:
            return await ledger.balance(connection, caller.account_id, self.currency)

    async def with_balance(self, caller: Caller, name: str) -> tuple[Account, Balance]:
        caller.require_operator("read")
        async with self.database.snapshot() as connection:
            account = await named(connection, name)
            return account, await ledger.balance(connection, account.id, self.currency)

    async def change_credit(
        self,
        caller: Caller,
        name: str,
        request: CreditRequest | DebitRequest,
        idempotency_key: str | None,
    ) -> Balance:
        """Grants credit, or takes it back for a `DebitRequest`."""
        caller.require_operator("manage")
        is_debit, now = isinstance(request, DebitRequest), self.clock.now()
        kind, post = (
            ("debit", wallet_credit.take_back) if is_debit else ("credit", ledger.grant_credit)
        )
        id = f"{kind}_{digest(idempotency_key).hex()}" if idempotency_key else new_id(kind, now)
        async with self.database.transaction() as connection:
            owner = await named(connection, name)
            if not is_debit:
                require_open(owner)
            owner_id, amount = owner.id, request.amount
            await post(
                connection, id, owner_id=owner_id, amount=amount, reason=request.reason, now=now
            )
            return await ledger.balance(connection, owner_id, self.currency)

    async def update(self, caller: Caller, asked: AccountChange) -> Account:
        """Sets the account's time zone, its threshold for a low balance, or its tasks' defaults."""
        caller.require("manage")
        async with self.cache.change() as change:
            connection, now = change.connection, self.clock.now()
            values: dict[str, object] = {}
            before = await named(connection, caller.account_name)
            if asked.time_zone is not UNSET:
                values["time_zone"] = zone = _known_zone(asked.time_zone)
                if zone != (old := before.time_zone):
                    await keys.keep_periods(connection, caller, old, now)
                    await months.keep_present(connection, caller.account_id, old, now)
                    await self.on_move(connection, caller.account_id, old, zone, now)
            if asked.low_balance is not UNSET:
                values |= {"low_balance": asked.low_balance, "told_of_low_balance": False}
            if (asked.deny, asked.prefer, asked.max_price) != (UNSET, UNSET, UNSET):
                defaults = await _changed_defaults(connection, before, asked)
                values["task_defaults"] = None if defaults == _NONE else wire.encode(defaults)
            if values:
                row = update(accounts).where(accounts.c.id == caller.account_id)
                await connection.execute(row.values(values))
                await change.touch("account", caller.account_id)
            return await named(connection, caller.account_name)


async def establish_operator(connection: AsyncConnection, now: datetime) -> None:
    operator = Account(
        id=OPERATOR.account_id,
        name=OPERATOR.account_name,
        operator=True,
        admitted=True,
        created_at=now,
    )
    await _add(connection, operator)
    await prefixes.claim(connection, operator.id, operator.name)


async def register(connection: AsyncConnection, request: AccountRequest, now: datetime) -> Account:
    name, admitted = request.name, request.admitted
    account = Account(
        id=new_id("account", now), name=name, operator=False, admitted=admitted, created_at=now
    )
    if not await _add(connection, account):
        raise Conflict(f"The account name {quoted(name)} is taken. Choose another.")
    if not await prefixes.claim(connection, account.id, name):
        raise Conflict(
            f"The account name {quoted(name)} is taken: capability ids or another account's name "
            'already use it, counting "-" and "_" as the same. Choose another.'
        )
    return account


async def named(connection: AsyncConnection, name: str) -> Account:
    found = await connection.execute(select(accounts).where(accounts.c.name == name))
    if not (row := found.first()):
        raise NotFound(f"There is no account {quoted(name)}.")
    return _account(row)


def require_open(account: Account) -> None:
    if account.closed_at:
        raise Conflict(f"The account {quoted(account.name)} is closed, and cannot be reopened.")


async def readable(connection: AsyncConnection, caller: Caller, name: str | None) -> Account:
    """The caller's own account. Only the operator may name another."""
    caller.require("read")
    if name and name != caller.account_name and not caller.operator:
        raise NotFound(f"This account cannot see the books of {quoted(name)}.")
    return await named(connection, name or caller.account_name)


async def first_unknown(connection: AsyncConnection, names: Collection[str]) -> str | None:
    if not names:
        return None
    known = set(await connection.scalars(select(accounts.c.name).where(accounts.c.name.in_(names))))
    return next((name for name in names if name not in known), None)


async def _changed_defaults(
    connection: AsyncConnection, before: Account, asked: AccountChange
) -> TaskDefaults:
    return TaskDefaults(
        before.deny if asked.deny is UNSET else await _sellers(connection, asked.deny or ()),
        before.prefer if asked.prefer is UNSET else asked.prefer,
        before.max_price if asked.max_price is UNSET else asked.max_price,
    )


async def _sellers(connection: AsyncConnection, given: Collection[str]) -> tuple[str, ...]:
    """A mistyped name would block nobody. Listings are not looked up, as they may be private."""
    names = tuple(dict.fromkeys(name.strip().lower() for name in given))
    for name in names:
        try:
            wire.convert(name, ListingName if "/" in name else Slug)
        except InvalidRequest:
            raise InvalidRequest(
                f"deny: {quoted(name)} is neither an ACCOUNT nor an ACCOUNT/NAME."
            ) from None
    if unknown := await first_unknown(connection, [name.partition("/")[0] for name in names]):
        raise InvalidRequest(f"deny: there is no account {quoted(unknown)}.")
    return names


def time_zones() -> list[str]:
    return sorted(_zones().values())


@cache
def _zones() -> dict[str, str]:
    """By their names in lower case. These two are a machine's own, and differ between machines."""
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


def _known_zone(name: str) -> str:
    if not (zone := _zones().get(name.strip().lower().replace(" ", "_"))):
        raise InvalidRequest(
            f'time_zone: {quoted(name)} is not an IANA time zone, such as "Asia/Tokyo".'
            + did_you_mean(name, _zones())
        )
    return zone


async def _add(connection: AsyncConnection, account: Account) -> bool:
    row = insert(accounts).values({name: getattr(account, name) for name in _FIRST_COLUMNS})
    row = row.on_conflict_do_nothing()
    if added := bool((await connection.execute(row)).rowcount):
        await ledger.open_wallet(connection, account.id)
        first = insert(members).values(id=account.id, name=account.name, role="owner")
        await connection.execute(first.values(account_id=account.id, created_at=account.created_at))
    return added


def _account(row: Row[*tuple[Any, ...]]) -> Account:
    take = row.take_basis_points
    return Account(
        **{name: getattr(row, name) for name in (*_FIRST_COLUMNS, "suspension", "time_zone")},
        closed_at=row.closed_at,
        low_balance=None if row.low_balance is None else Money(row.low_balance),
        take_percent=None if take is None else Decimal(take) / 100,
        **asdict(stored_defaults(row.task_defaults) or _NONE),
    )
