"""Which offers a quarantine bars from unpinned tasks. `oversight/quarantines.py` decides them."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import among
from piecework.server.db.tables.quarantines import quarantines
from piecework_schemas.manifests import Capability


class QuarantineScope(Struct, frozen=True):
    """A quarantined listing, and the work that it was found wrong at."""

    listing_id: str
    #: While it is on probation again, only the account's other listings stay barred.
    is_requalifying: bool
    capability_ids: frozenset[str]
    inputs: frozenset[str]
    outputs: frozenset[str]

    def covers(self, listing_id: str, capability: Capability) -> bool:
        """For any listing of the account, so that a new name or capability id is no way out."""
        if listing_id == self.listing_id:
            return not self.is_requalifying
        if capability.id in self.capability_ids:
            return True
        return not (
            self.outputs.isdisjoint(capability.outputs) or self.inputs.isdisjoint(capability.inputs)
        )


async def scopes_of(
    connection: AsyncConnection, account_ids: Collection[str]
) -> dict[str, tuple[QuarantineScope, ...]]:
    """By account, the quarantines that stop tasks now."""
    found: dict[str, tuple[QuarantineScope, ...]] = dict.fromkeys(account_ids, ())
    row = quarantines.c
    query = select(
        *row["account_id", "listing_id", "status", "capability_ids", "inputs", "outputs"]
    )
    in_force = row.status.in_(("quarantined", "requalifying")), among(row.account_id, account_ids)
    for account_id, listing_id, status, *sets in await connection.execute(query.where(*in_force)):
        scope = QuarantineScope(listing_id, status == "requalifying", *map(frozenset, sets))
        found[account_id] += (scope,)
    return found
