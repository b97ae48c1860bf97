"""Opening accounts, finding them, and granting or taking back credit."""

from collections.abc import Collection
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
from piecework.server.cache import Change
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts, listings
from piecework_metering import ledger, wallet_credit
from piecework_metering.statements import months
from piecework_schemas.accounts import (
    ALL_SCOPES,
    Account,
    AccountChange,
    AccountRequest,
    Balance,
    CreditRequest,
    DebitRequest,
    NewAccount,
)
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, did_you_mean, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page

_FIRST_COLUMNS = ("id", "name", "operator", "admitted", "created_at")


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


async def create(
    connection: AsyncConnection, caller: Caller, request: AccountRequest, now: datetime
) -> NewAccount:
    caller.require_operator("manage")
    account = await register(connection, request, now)
    key = await keys.issue(connection, account.id, "first key", ALL_SCOPES, now)
    return NewAccount(**asdict(account), api_key=key.api_key)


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


async def page(
    connection: AsyncConnection,
    caller: Caller,
    window: PageRequest,
    *,
    containing: str = "",
    waiting: bool = False,
) -> Page[Account]:
    """Those that are `waiting` have a listing, and are neither admitted nor suspended."""
    caller.require_operator("read")
    query = select(accounts)
    if containing:
        query = query.where(accounts.c.name.contains(containing.strip().lower(), autoescape=True))
    if waiting:
        sells = exists().where(listings.c.account_id == accounts.c.id)
        query = query.where(~accounts.c.admitted, accounts.c.suspension.is_(None), sells)
    return await newest_first(connection, query, accounts.c.id, window, _account)


async def with_balance(
    connection: AsyncConnection, caller: Caller, name: str, currency: str
) -> tuple[Account, Balance]:
    caller.require_operator("read")
    account = await named(connection, name)
    return account, await ledger.balance(connection, account.id, currency)


async def credit(
    connection: AsyncConnection,
    caller: Caller,
    name: str,
    request: CreditRequest,
    idempotency_key: str | None,
    now: datetime,
) -> Account:
    caller.require_operator("manage")
    account = await named(connection, name)
    await ledger.grant_credit(
        connection,
        _once("credit", idempotency_key, now),
        owner_id=account.id,
        amount=request.amount,
        reason=request.reason,
        now=now,
    )
    return account


async def debit(
    connection: AsyncConnection,
    caller: Caller,
    name: str,
    request: DebitRequest,
    idempotency_key: str | None,
    now: datetime,
) -> Account:
    caller.require_operator("manage")
    account = await named(connection, name)
    await wallet_credit.take_back(
        connection,
        _once("debit", idempotency_key, now),
        owner_id=account.id,
        amount=request.amount,
        reason=request.reason,
        now=now,
    )
    return account


def _once(kind: str, idempotency_key: str | None, now: datetime) -> str:
    """An id that is the same for the same key."""
    return f"{kind}_{digest(idempotency_key).hex()}" if idempotency_key else new_id(kind, now)


async def adjust(change: Change, caller: Caller, asked: AccountChange, now: datetime) -> Account:
    caller.require("manage")
    values: dict[str, object] = {}
    if asked.time_zone is not UNSET:
        values["time_zone"] = _known_zone(asked.time_zone)
        old = (await named(change.connection, caller.account_name)).time_zone
        if values["time_zone"] != old:
            await keys.keep_periods(change.connection, caller, old, now)
            await months.keep_present(change.connection, caller.account_id, old, now)
    if asked.low_balance is not UNSET:
        values |= {"low_balance": asked.low_balance, "told_of_low_balance": False}
    if values:
        row = update(accounts).where(accounts.c.id == caller.account_id)
        await change.connection.execute(row.values(values))
        await change.touch("account", caller.account_id)
    return await named(change.connection, caller.account_name)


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
    return added


def _account(row: Row[*tuple[Any, ...]]) -> Account:
    take = row.take_basis_points
    return Account(
        **{name: getattr(row, name) for name in (*_FIRST_COLUMNS, "suspension", "time_zone")},
        low_balance=None if row.low_balance is None else Money(row.low_balance),
        take_percent=None if take is None else Decimal(take) / 100,
    )
