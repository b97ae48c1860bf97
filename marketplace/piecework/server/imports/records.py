"""The `imports` table: each listing's latest import, its status, and the fields it waits for."""

from datetime import datetime
from hashlib import sha256
from typing import Any, Self

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.catalog.catalog import Catalog
from piecework.server.db.database import Database
from piecework.server.db.encryption import Cipher
from piecework.server.db.tables.market import imports
from piecework.server.dictionary.dictionary import Dictionary, FieldEntry
from piecework_schemas import wire
from piecework_schemas.fields import FieldProposal, fingerprint
from piecework_schemas.imports import (
    AwaitedField,
    Baseline,
    ImportedListing,
    ImportStatus,
)
from piecework_schemas.manifests import Manifest

NOT_LIVE = imports.c.status != "live"


class FieldDigest(Struct, frozen=True, array_like=True):
    """Hashes of a field as it was proposed. They are small, as every catalog change reads them."""

    name: str
    values: str
    meaning: str

    @classmethod
    def of(cls, field: FieldProposal) -> Self:
        values = wire.encode(field.unit) + fingerprint(field.schema)
        digests = (sha256(each).hexdigest()[:32] for each in (values, field.description.encode()))
        return cls(field.name, *digests)


class ImportRecord(Struct, frozen=True, kw_only=True):
    """A row without its manifest and baseline, which are large."""

    listing: str
    account_id: str
    version: str
    status: ImportStatus
    problem: str | None
    replaces_version_id: str | None
    awaited: list[FieldDigest]
    imported_at: datetime

    def awaited_fields(self, dictionary: Dictionary) -> list[AwaitedField]:
        found = (_awaited(field, self.account_id, dictionary) for field in self.awaited)
        return [field for field in found if field]

    def view(self, dictionary: Dictionary) -> ImportedListing:
        return ImportedListing(
            name=self.listing,
            version=self.version,
            status=self.status,
            awaited_fields=self.awaited_fields(dictionary),
            problem=self.problem,
            imported_at=self.imported_at,
        )


RECORDS = select(*(imports.c[key] for key in ImportRecord.__struct_fields__)).order_by(
    imports.c.listing
)


def record_in(row: Row[*tuple[Any, ...]]) -> ImportRecord:
    values: dict[str, Any] = row._asdict()
    values["awaited"] = wire.load(row.awaited, list[FieldDigest])
    return ImportRecord(**values)


async def where(
    connection: AsyncConnection, *conditions: ColumnElement[bool]
) -> list[ImportRecord]:
    return [record_in(row) for row in await connection.execute(RECORDS.where(*conditions))]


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
        values["awaited"] = wire.encode(record.awaited)
        for key, document in {"manifest": manifest, "baseline": baseline}.items():
            values[key] = self._cipher.encrypt(wire.encode(document), record.listing)
        row = insert(imports).values(values)
        await connection.execute(
            row.on_conflict_do_update(index_elements=["listing"], set_=dict(row.excluded))
        )

    async def latest(self, listing: str) -> tuple[Manifest | None, Baseline | None]:
        """The waiting manifest, or else the one on sale, and the last import's baseline."""
        current = self._catalog.find(listing)
        async with self._database.snapshot() as connection:
            if not (record := await find(connection, listing)):
                return current.manifest if current else None, None
            manifest, baseline = await self.contents(connection, listing)
        if current and (record.status == "live" or current.id != record.replaces_version_id):
            return current.manifest, baseline
        return manifest, baseline


async def set_status(connection: AsyncConnection, record: ImportRecord) -> None:
    values = {"status": record.status, "problem": record.problem}
    await connection.execute(
        update(imports)
        .where(imports.c.listing == record.listing)
        .values(awaited=wire.encode(record.awaited), **values)
    )


def _awaited(field: FieldDigest, account_id: str, dictionary: Dictionary) -> AwaitedField | None:
    entry, name = dictionary.entry(field.name), field.name
    is_own = entry is not None and entry.proposed_by == account_id
    if approved := dictionary.find(name):
        if (entry and is_own and entry.field.status == "approved") or _is_same(field, approved):
            return None
        cause = "means something else" if approved.name == name else f'is now "{approved.name}"'
        return AwaitedField(name, "displaced", f"It {cause}, which may not fit the agent's values.")
    if not (entry and is_own):
        return AwaitedField(name, "displaced", "Another account has proposed this name since.")
    if entry.field.status == "rejected":
        return AwaitedField(name, "rejected", entry.field.reason)
    return AwaitedField(name, "proposed")


def _is_same(field: FieldDigest, approved: FieldEntry) -> bool:
    """Whether an approved field can stand for the proposed one.

    Its schema and unit must be equal. So must its description, unless the operator defined the
    field or merged the two.
    """
    is_operators_word = approved.name != field.name or approved.proposed_by == OPERATOR.account_id
    kept = FieldDigest.of(approved.field)
    return kept.values == field.values and (is_operators_word or kept.meaning == field.meaning)
