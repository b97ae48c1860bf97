"""The periodic job that starts and ends quarantines as the records of accuracy call for.

It compares two states that every process has in memory, so a crash can delay it but lose nothing.
"""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from sqlalchemy import true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.db.database import among
from piecework.server.db.tables.quarantines import quarantines as table
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework.server.oversight.quarantines import DueChange, QuarantineRecord, Quarantines, find
from piecework.server.tasks.accuracy import AccuracyRecords
from piecework_routing.accuracy.records import Accuracy, Quarantine

_POLL_SECONDS = 0.25
_REQUALIFIED = "It has passed its probation. What it earned before that stays frozen."
_CLEARED = (
    "The evidence against it no longer stands: the answer keys that it missed were deleted, or "
    "those who outvoted it failed answer keys."
)


class AutomaticQuarantines:
    def __init__(
        self,
        cache: ReplicatedCache,
        catalog: Catalog,
        accuracy: Accuracy,
        records: AccuracyRecords,
        quarantines: Quarantines,
    ) -> None:
        self._catalog = catalog
        self._accuracy = accuracy
        self._records = records
        self._quarantines = quarantines
        #: Each listing's latest quarantine, by the listing's id.
        self._latest: dict[str, QuarantineRecord] = {}
        cache.follow("listing", self._reload)

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.run_once, name="AutomaticQuarantines.run_once")

    async def run_once(self) -> None:
        """Another process may have acted on evidence that this one lacks, so that comes first."""
        if not any(self._due()):
            return
        await self._records.catch_up()
        with BatchRun() as batch:
            for due in list(self._due()):
                with batch.item(due.listing_id):
                    await self._quarantines.apply(due)

    def _due(self) -> Iterator[DueChange]:
        caught = self._accuracy.quarantined()
        for each in caught:
            if self._catalog.of_listing(each.listing_id) and self._is_news(each):
                since = datetime.fromtimestamp(each.wrong_since, UTC)
                seen = self._latest.get(each.listing_id)
                reason = f"{each.capability_id}: {each.reason}"
                yield DueChange(
                    each.listing_id, seen, "quarantined", reason, each.capability_id, since
                )
        still_caught = {each.listing_id for each in caught}
        for id, record in self._latest.items():
            if record.status == "requalifying" and self._is_trusted(record):
                yield DueChange(id, record, "requalified", _REQUALIFIED)
            elif _rests_on_evidence(record) and id not in still_caught:
                yield DueChange(id, record, "released", _CLEARED)

    def _is_news(self, caught: Quarantine) -> bool:
        """A release takes a moment to reach the records, and must not be undone meanwhile."""
        if not (record := self._latest.get(caught.listing_id)):
            return True
        if record.status == "quarantined":
            return caught.capability_id not in record.capability_ids
        return caught.at > record.latest("requalifying", "released").at.timestamp()

    def _is_trusted(self, record: QuarantineRecord) -> bool:
        version = self._catalog.of_listing(record.listing_id)
        offers = [version.offers.get(id) for id in record.capability_ids] if version else [None]
        return all(offer and self._accuracy.standing(offer) == "trusted" for offer in offers)

    async def _reload(self, connection: AsyncConnection, ids: Collection[str] | None) -> None:
        found = await find(connection, true() if ids is None else among(table.c.listing_id, ids))
        self._latest |= {record.listing_id: record for record in found}


def _rests_on_evidence(record: QuarantineRecord) -> bool:
    """Whether it is a first quarantine by the marketplace, on which the operator has not ruled."""
    is_first = len(record.times_of("quarantined")) == 1
    is_ruled = any(event.by == "operator" for event in record.history)
    return record.status == "quarantined" and is_first and not is_ruled
