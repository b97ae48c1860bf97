"""Namespaces of capability ids. Ids whose first word is an account's name belong to that account.

A prefix is recorded when an account is opened or an id first uses it, whichever comes first, and
never changes hands. The table's primary key decides a race between the two.
"""

from collections.abc import Iterable, Mapping

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import among
from piecework.server.db.tables.market import id_prefixes
from piecework_adapters.drafting.names import account_prefix

#: By prefix, the id of the account that owns it. A prefix that is open to everyone is absent.
Owners = Mapping[str, str]


async def claim(connection: AsyncConnection, account_id: str, account_name: str) -> bool:
    """Give a new account its prefixes. If one is in use, the transaction must not commit."""
    wanted = {_key(spelling) for spelling in _spellings(account_name)}
    return await _record(connection, wanted, account_id) == wanted


async def note_use(connection: AsyncConnection, capability_ids: Iterable[str]) -> None:
    """Keep the prefixes of these ids from becoming the name of a later account."""
    await _record(connection, {_key(id) for id in capability_ids}, None)


async def owners_of(connection: AsyncConnection, capability_ids: Iterable[str]) -> Owners:
    row = id_prefixes.c
    wanted = among(row.prefix, {_key(id) for id in capability_ids})
    found = await connection.execute(select(id_prefixes).where(wanted, row.account_id.is_not(None)))
    return {each.prefix: each.account_id for each in found}


def is_own(capability_id: str, account_name: str) -> bool:
    return _key(capability_id) in map(_key, _spellings(account_name))


def breach(capability_id: str, owners: Owners, account_id: str, account_name: str) -> str | None:
    """Why this account may not offer the id, as `key: cause`."""
    prefix = capability_id.partition(".")[0]
    # An old database may have both "a-b" and "a_b", and each keeps its own spelling.
    if owners.get(_key(prefix), account_id) == account_id or prefix in _spellings(account_name):
        return None
    return (
        f'id: ids that begin with "{prefix}" belong to the account of that name. '
        f'Begin yours with "{account_name}."'
    )


async def _record(
    connection: AsyncConnection, prefixes: set[str], account_id: str | None
) -> set[str]:
    """Returns those that were new. They are inserted in order, so that two calls never deadlock."""
    rows = [{"prefix": prefix, "account_id": account_id} for prefix in sorted(prefixes)]
    statement = insert(id_prefixes).values(rows).on_conflict_do_nothing()
    return set(await connection.scalars(statement.returning(id_prefixes.c.prefix)))


def _spellings(account_name: str) -> set[str]:
    return {account_name, account_prefix(account_name)}


def _key(id_or_name: str) -> str:
    """People and models confuse "-" with "_", so the two count as the same."""
    return id_or_name.partition(".")[0].replace("-", "_")
