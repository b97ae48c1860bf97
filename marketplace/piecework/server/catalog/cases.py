"""Stored cases: finding the one that has a given input, and recording listings' answers.

The operator's cases are answer keys, which count for everyone. Any other account's count for that
account alone. Each process caches only the digests of their inputs.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any

from msgspec import Struct, json
from sqlalchemy import ColumnElement, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.cache import ReplicatedCache
from piecework.server.db.database import among
from piecework.server.db.tables.opinions import case_results, cases
from piecework_routing.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.cases import CaseRequest

_in_key_order = json.Encoder(order="sorted").encode


def digest_of(input: Mapping[str, Any]) -> bytes | None:
    """None for an input that is too large to be a case's."""
    encoded = _in_key_order(input)
    return sha256(encoded).digest() if len(encoded) <= limits.CASE_BYTES else None


class CaseOutline(Struct, frozen=True):
    """What must be known of a case in order to decide whom to send it to."""

    id: str
    inputs: frozenset[str]
    outputs: frozenset[str]
    created_at: datetime

    def fits(self, offer: Offer) -> bool:
        """Whether the offer takes the whole input, and gives something that the case judges."""
        terms = offer.capability
        return (
            not terms.effects
            and self.inputs.issuperset(terms.inputs)
            and self.inputs.issubset(terms.all_inputs)
            and not self.outputs.isdisjoint(terms.all_outputs)
        )


class CaseSet(Struct):
    """One account's cases for one capability."""

    #: By the digest of the input, the oldest first.
    outlines: dict[bytes, CaseOutline] = {}
    #: By version id: no order has this process try the cases on it before this time.
    probe_at: dict[str, float] = {}


class CaseIndex:
    def __init__(self, cache: ReplicatedCache) -> None:
        #: By account id, and then by capability.
        self.sets: dict[str, dict[str, CaseSet]] = {}
        cache.follow("cases", self._reload)

    def of(self, account_id: str, capability_id: str) -> CaseSet | None:
        sets = self.sets.get(account_id)
        return sets.get(capability_id) if sets else None

    async def _reload(self, connection: AsyncConnection, ids: Collection[str] | None) -> None:
        query = select(*(column for column in cases.c if column.name != "body"))
        query = query if ids is None else query.where(among(cases.c.account_id, ids))
        rows = await connection.execute(query.order_by(cases.c.id))
        for id in ids or ():
            self.sets.pop(id, None)
        for row in rows:
            own = self.sets.setdefault(row.account_id, {}).setdefault(row.capability_id, CaseSet())
            fields = frozenset(row.inputs), frozenset(row.outputs)
            own.outlines[row.digest] = CaseOutline(row.id, *fields, row.created_at)


async def load(connection: AsyncConnection, id: str, *, lock: bool = False) -> CaseRequest | None:
    """With `lock`, it cannot be deleted before the transaction ends."""
    query = select(cases.c.body).filter_by(id=id)
    stored = await connection.scalar(query.with_for_update(read=True) if lock else query)
    return wire.load(stored, CaseRequest) if stored else None


async def record(
    connection: AsyncConnection,
    case_id: str,
    offer: Offer,
    now: datetime,
    *,
    right: bool | None,
    was_paid: bool = False,
    is_hidden: bool = False,
) -> bool:
    """Stores a listing's answer, and says whether this version had not been found so before.

    `right` is None if it gave no result, which leaves an earlier verdict on that version standing.
    """
    old = case_results.c
    is_news: ColumnElement[bool] = old.version_id < offer.version_id
    if right is not None and not is_hidden:
        is_changed = old.is_hidden | old.is_right.is_distinct_from(right)
        is_news |= (old.version_id == offer.version_id) & is_changed
    values = {
        "version_id": offer.version_id,
        "is_right": right,
        "was_paid": was_paid,
        "is_hidden": is_hidden,
    }
    row = insert(case_results).values(
        case_id=case_id, listing_id=offer.listing_id, asked_at=now, **values
    )
    stored = row.on_conflict_do_update(
        index_elements=["case_id", "listing_id"], set_=values, where=is_news
    )
    return bool((await connection.execute(stored)).rowcount)


async def paid_for_right_answer(connection: AsyncConnection, case_id: str) -> Collection[str]:
    """The ids of those listings."""
    paid = select(case_results.c.listing_id).filter_by(
        case_id=case_id, is_right=True, was_paid=True
    )
    return (await connection.scalars(paid)).all()
