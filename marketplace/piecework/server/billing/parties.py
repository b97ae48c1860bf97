"""The two parties to a receipt or a statement: the operator, and an account's billing details."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.db.database import Database
from piecework.server.db.tables.billing import billing_details
from piecework.server.db.tables.market import accounts
from piecework_schemas.accounts import BillingDetails
from piecework_schemas.site import Site
from piecework_schemas.statements import Party

_DETAILS = select(
    accounts.c.name, *billing_details.c["legal_name", "address", "tax_id"]
).outerjoin_from(accounts, billing_details)


class Parties(NamedTuple):
    issuer: Party
    customer: Party


async def parties_of(connection: AsyncConnection, site: Site, account_id: str) -> Parties:
    """As they are now."""
    row = (await connection.execute(_DETAILS.where(accounts.c.id == account_id))).one()
    return Parties(
        Party(site.issuer, site.address, site.tax_id),
        Party(row.legal_name or row.name, row.address, row.tax_id),
    )


@dataclass(frozen=True)
class BillingDetailsStore:
    database: Database

    async def get(self, caller: Caller) -> BillingDetails:
        caller.require("read")
        async with self.database.connection() as connection:
            row = (
                await connection.execute(_DETAILS.where(accounts.c.id == caller.account_id))
            ).one()
        return BillingDetails(row.legal_name, row.address, row.tax_id)

    async def put(self, caller: Caller, details: BillingDetails) -> BillingDetails:
        caller.require_billing()
        row = insert(billing_details).values(account_id=caller.account_id, **asdict(details))
        async with self.database.connection() as connection:
            await connection.execute(
                row.on_conflict_do_update(index_elements=["account_id"], set_=asdict(details))
            )
        return details
