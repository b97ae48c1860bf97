"""The `imports` table: each listing's latest import and its status."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.catalog.catalog import Catalog
from piecework.server.db.database import Database
from piecework.server.db.encryption import Cipher
from piecework.server.db.tables.market import imports
from piecework_schemas import wire
from piecework_schemas.imports import (
    Baseline,
    ImportedListing,
    ImportStatus,
)
from piecework_schemas.manifests import Manifest


class ImportRecord(Struct, frozen=True, kw_only=True):
    """A row without its manifest and baseline, which are large."""

    listing: str
    account_id: str
    version: str
    status: ImportStatus
    problem: str | None
    imported_at: datetime

    def view(self) -> ImportedListing:
        return ImportedListing(
            name=self.listing,
            version=self.version,
            status=self.status,
            awaited_fields=[],
            problem=self.problem,
            imported_at=self.imported_at,
        )


RECORDS = select(*(imports.c[key] for key in ImportRecord.__struct_fields__)).order_by(
    imports.c.listing
)


async def where(
    connection: AsyncConnection, *conditions: ColumnElement[bool]
) -> list[ImportRecord]:
    rows = await connection.execute(RECORDS.where(*conditions))
    return [ImportRecord(**row._asdict()) for row in rows]


async def find(connection: AsyncConnection, listing: str) -> ImportRecord | None:
    return next(iter(await where(connection, imports.c.listing == listing)), None)


class ImportHistory:
    """Reads and writes the encrypted manifest and baseline of each listing's latest import."""

    def __init__(self, *, database: Database, cipher: Cipher, catalog: Catalog) -> None:
        self._database = database
        self._cipher = cipher
        self._catalog = catalog

    async def contents(
        self, connection: AsyncConnection, listing: str
    ) -> tuple[Manifest, Baseline]:
        query = select(imports.c.manifest, imports.c.baseline).where(imports.c.listing == listing)
        row = (await connection.execute(query)).one()
        manifest, baseline = (self._cipher.decrypt(document, listing) for document in row)
        return wire.load(manifest, Manifest), wire.load(baseline, Baseline)

    async def store(
        self,
        connection: AsyncConnection,
        record: ImportRecord,
        manifest: Manifest,
        baseline: Baseline,
    ) -> None:
        values = {key: getattr(record, key) for key in ImportRecord.__struct_fields__}
        values["awaited"] = b"[]"
        for key, document in {"manifest": manifest, "baseline": baseline}.items():
            values[key] = self._cipher.encrypt(wire.encode(document), record.listing)
        row = insert(imports).values(values)
        await connection.execute(
            row.on_conflict_do_update(index_elements=["listing"], set_=dict(row.excluded))
        )

    async def latest(self, listing: str) -> tuple[Manifest | None, Baseline | None]:
        """The manifest on sale, or else that of a stalled import, and the last baseline."""
        current = self._catalog.find(listing)
        async with self._database.snapshot() as connection:
            if not await find(connection, listing):
                return current.manifest if current else None, None
            manifest, baseline = await self.contents(connection, listing)
        return current.manifest if current else manifest, baseline
