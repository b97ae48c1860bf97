"""Each listing's latest import, and where it stands.

MERGED:
What a new import of a listing builds on.
"""

from datetime import datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.db.encryption import Cipher
from piecework.server.db.tables.market import imports
from piecework.server.dictionary.dictionary import Dictionary, FieldEntry
from piecework_adapters.connectors.agents import ForeignAgent
from piecework_adapters.connectors.origins import origin_of
from piecework_schemas import wire
from piecework_schemas.errors import Conflict
from piecework_schemas.fields import FieldProposal, fingerprint
from piecework_schemas.imports import (
    AwaitedField,
    Baseline,
    ImportedListing,
    ImportRequest,
    ImportStatus,
)
from piecework_schemas.manifests import Manifest, Visibility

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

NOT_LIVE = imports.c.status != "live"


class FieldDigest(Struct, frozen=True, array_like=True):
    """A field as it was proposed. Only digests, for every change to the market reads them all."""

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


async def contents(
    connection: AsyncConnection, cipher: Cipher, listing: str
) -> tuple[Manifest, Baseline]:
    query = select(imports.c.manifest, imports.c.baseline).where(imports.c.listing == listing)
    row = (await connection.execute(query)).one()
    manifest, baseline = (cipher.decrypt(document, listing) for document in row)
    return wire.load(manifest, Manifest), wire.load(baseline, Baseline)


async def count_others_waiting(connection: AsyncConnection, account_id: str, listing: str) -> int:
    own = (imports.c.account_id == account_id, imports.c.listing != listing)
    return (await connection.execute(select(func.count()).where(NOT_LIVE, *own))).scalar_one()


async def store(
    connection: AsyncConnection,
    cipher: Cipher,
    record: ImportRecord,
    manifest: Manifest,
    baseline: Baseline,
) -> None:
    values = {key: getattr(record, key) for key in ImportRecord.__struct_fields__}
    values["awaited"] = wire.encode(record.awaited)
    for key, document in {"manifest": manifest, "baseline": baseline}.items():
        values[key] = cipher.encrypt(wire.encode(document), record.listing)
    row = insert(imports).values(values)
    await connection.execute(
        row.on_conflict_do_update(index_elements=["listing"], set_=dict(row.excluded))
    )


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
    """The operator may say that two fields mean the same. Only their schemas say that they fit."""
    is_operators_word = approved.name != field.name or approved.proposed_by == OPERATOR.account_id
    kept = FieldDigest.of(approved.field)
    return kept.values == field.values and (is_operators_word or kept.meaning == field.meaning)


async def latest(market: "Marketplace", listing: str) -> tuple[Manifest | None, Baseline | None]:
    """The manifest that waits, or else the one on sale; and its last import's baseline."""
    current = market.catalog.find(listing)
    async with market.database.snapshot() as connection:
        if not (record := await find(connection, listing)):
            return current.manifest if current else None, None
        manifest, baseline = await contents(connection, market.cipher, listing)
    if current and (record.status == "live" or current.id != record.replaces_version_id):
        return current.manifest, baseline
    return manifest, baseline


async def visibility_if_keyed(market: "Marketplace", listing: str) -> Visibility | None:
    """The listing's visibility, if a credential is stored for it."""
    if not market.vault.origins(listing):
        return None
    manifest, _ = await latest(market, listing)
    return manifest.visibility if manifest else None


async def with_earlier_access(
    market: "Marketplace", listing: str, request: ImportRequest
) -> ImportRequest:
    stored = await market.vault.credential_of(listing, request.source_url)
    manifest = request.edited or (await latest(market, listing))[0]
    edited = manifest if manifest and _is_same_kind(manifest, request) else None
    return replace(request, credential=request.credential or stored, edited=edited)


async def with_earlier_import(
    market: "Marketplace", listing: str, request: ImportRequest, agent: ForeignAgent
) -> ImportRequest:
    manifest, baseline = await latest(market, listing)
    if not manifest:
        return request
    is_named = request.choices.name or request.edited
    is_same_kind = _is_same_kind(manifest, request)
    if not is_same_kind or not (
        is_named or (baseline and _is_same_agent(request, agent, baseline))
    ):
        again = ", or this one's name to replace it" if is_same_kind else ""
        raise Conflict(f"{listing} is another agent. Give a new name with --name{again}.")
    return replace(
        request, edited=request.edited or manifest, baseline=request.baseline or baseline
    )


def _is_same_kind(manifest: Manifest, request: ImportRequest) -> bool:
    return manifest.runtime.__struct_config__.tag == request.kind


def _is_same_agent(request: ImportRequest, agent: ForeignAgent, baseline: Baseline) -> bool:
    """Many agents call themselves "server", and many files are "tools.json"."""
    sources = [url for url in (request.source_url, baseline.source_url) if url]
    is_elsewhere = len(set(map(origin_of, sources))) > 1
    shares_operations = any(each.name in baseline.operations for each in agent.operations)
    return shares_operations and not is_elsewhere and request.target in (None, baseline.target)
