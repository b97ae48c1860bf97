"""Import reviews in the web app: a stored dry run that the seller can revise and then publish.

The source and the credential are kept encrypted in between. Even an address may hold a token.
"""

import asyncio
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.encryption import Cipher
from piecework.server.db.tables.market import import_reviews
from piecework.server.imports.importer import Importer
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound
from piecework_schemas.imports import (
    Baseline,
    Choices,
    Difference,
    Imported,
    ImportRequest,
    Kind,
    Match,
    OAuthClient,
    Sampled,
    Skipped,
)
from piecework_schemas.manifests import Manifest, Visibility
from piecework_schemas.names import new_id
from piecework_schemas.opportunities import Opportunity


class ReviewRequest(Struct, frozen=True, kw_only=True):
    """An `ImportRequest`, without its document and its credential."""

    kind: Kind
    source_url: str | None
    file_name: str | None
    url: str | None
    target: str | None
    choices: Choices
    sampled: Sampled = {}
    oauth: OAuthClient | None = None
    edited: Manifest | None = None
    baseline: Baseline | None = None


class DraftSummary(Struct, frozen=True, kw_only=True):
    """The parts of a draft that the review page shows."""

    manifest: Manifest | None
    #: By operation, its capability's id.
    ids: dict[str, str]
    #: The description of each field that would be the seller's own.
    proposed: dict[str, str]
    matches: list[Match]
    #: The operations that could be imported, and are not.
    left_out: list[Skipped]
    skipped: list[Skipped]
    warnings: list[str]
    changes: list[Difference]
    #: ACCOUNT/NAME, once it has been published.
    listing: str | None
    opportunities: list[Opportunity] = []


class Review(Struct, frozen=True):
    id: str
    asked: ReviewRequest
    draft: DraftSummary
    has_credential: bool

    @property
    def visibility(self) -> Visibility:
        """What the listing would have, also while no operation is imported."""
        if manifest := self.draft.manifest:
            return manifest.visibility
        return self.asked.choices.visibility or ("private" if self.has_credential else "public")


class UnpublishedReview(Struct, frozen=True):
    id: str
    name: str
    expires_at: datetime


class _Named(Struct):
    name: str


class _DraftHead(Struct):
    """As much of a `DraftSummary` as a list needs."""

    manifest: _Named | None
    listing: str | None


class ImportReviews:
    """Stores each review, encrypted, until it is published, discarded or expires."""

    def __init__(
        self, *, database: Database, cipher: Cipher, clock: Clock, importer: Importer
    ) -> None:
        self._database = database
        self._cipher = cipher
        self._clock = clock
        self._importer = importer

    async def begin(self, caller: Caller, request: ImportRequest) -> str:
        """Drafts the import, and gives the id of its review."""
        id = new_id("review", now := self._clock.now())
        imported = await self._importer.run(caller, replace(request, dry_run=True))
        texts = {"document": request.document, "sealed": request.credential}
        given = {name: text.encode() for name, text in texts.items() if text}
        row = insert(import_reviews).values(
            id=id,
            account_id=caller.account_id,
            expires_at=now + timedelta(hours=limits.REVIEW_HOURS),
            **self._sealed(id, given | _columns(request, imported)),
        )
        async with self._database.transaction() as connection:
            await connection.execute(row)
            await _drop_oldest(connection, caller)
        return id

    async def get(self, caller: Caller, id: str) -> Review:
        columns = import_reviews.c
        row = await self._row(caller, id, columns.request, columns.draft, columns.sealed)
        draft = await asyncio.to_thread(
            wire.load, self._cipher.decrypt(row.draft, id), DraftSummary
        )
        asked = await asyncio.to_thread(
            wire.load, self._cipher.decrypt(row.request, id), ReviewRequest
        )
        return Review(id, asked, draft, row.sealed is not None)

    async def unpublished(self, caller: Caller) -> list[UnpublishedReview]:
        """The newest first."""
        caller.require("read", "sell")
        columns = import_reviews.c
        query = select(*columns["id", "draft", "expires_at"]).where(
            columns.account_id == caller.account_id, columns.expires_at > self._clock.now()
        )
        async with self._database.connection() as connection:
            rows = (await connection.execute(query.order_by(columns.id.desc()))).all()
        found = []
        for id, sealed, expires_at in rows:
            head = await asyncio.to_thread(wire.load, self._cipher.decrypt(sealed, id), _DraftHead)
            if not head.listing:
                name = head.manifest.name if head.manifest else "An import with no operation"
                found.append(UnpublishedReview(id, name, expires_at))
        return found

    async def revise(
        self,
        caller: Caller,
        review: Review,
        asked: ReviewRequest,
        *,
        publish: bool,
        credential: str = "",
    ) -> DraftSummary:
        """Drafts it again. It is published only if the manifest is the one that was reviewed.

        With no `credential`, the one that was given before stays.
        """
        request = await self._request(caller, review.id, asked, credential)
        imported = await self._importer.run(caller, replace(request, dry_run=True))
        # A sample is called once, however often the review is drafted again.
        unsampled = replace(request.choices, samples={}, sample_effects=())
        request = replace(request, choices=unsampled, sampled=imported.baseline.sampled)
        if publish and imported.manifest == review.draft.manifest:
            imported = await self._importer.run(caller, request)
        new = {"sealed": credential.encode()} if credential else {}
        values = self._sealed(review.id, new | _columns(request, imported))
        forgotten = {"document": None, "sealed": None} if imported.listing else {}
        async with self._database.connection() as connection:
            change = update(import_reviews).where(_own(caller, review.id))
            await connection.execute(change.values(values | forgotten))
        return _draft(imported)

    async def edit(self, caller: Caller, review: Review, manifest: Manifest) -> None:
        """Drafts it again from an edited manifest, which holds all the choices made so far."""
        request = await self._request(caller, review.id, review.asked)
        shown = await self._importer.run(caller, replace(request, dry_run=True))
        asked = replace(
            review.asked, choices=Choices(), url=None, edited=manifest, baseline=shown.baseline
        )
        await self.revise(caller, review, asked, publish=False)

    async def discard(self, caller: Caller, id: str) -> None:
        async with self._database.connection() as connection:
            await connection.execute(delete(import_reviews).where(_own(caller, id)))

    async def _request(
        self, caller: Caller, id: str, asked: ReviewRequest, credential: str = ""
    ) -> ImportRequest:
        row = await self._row(caller, id, import_reviews.c.document, import_reviews.c.sealed)
        if row.document is None and not asked.source_url:
            raise NotFound("This import has been published already.")
        kept = {
            "document": row.document and self._cipher.decrypt(row.document, id).decode(),
            "credential": credential
            or (row.sealed and self._cipher.decrypt(row.sealed, id).decode()),
        }
        return wire.convert(wire.to_plain(asked) | kept, ImportRequest)

    async def _row(
        self, caller: Caller, id: str, *columns: ColumnElement[Any]
    ) -> Row[*tuple[Any, ...]]:
        caller.require("sell")
        is_open = import_reviews.c.expires_at > self._clock.now()
        async with self._database.connection() as connection:
            row = (
                await connection.execute(select(*columns).where(_own(caller, id), is_open))
            ).first()
        if not row:
            raise NotFound(
                f"There is no such import to review. One is kept for {limits.REVIEW_HOURS} hours."
            )
        return row

    def _sealed(self, id: str, columns: dict[str, bytes]) -> dict[str, bytes]:
        return {name: self._cipher.encrypt(content, id) for name, content in columns.items()}


async def clear_expired(connection: AsyncConnection, now: datetime) -> None:
    await connection.execute(delete(import_reviews).where(import_reviews.c.expires_at <= now))


def _own(caller: Caller, id: str) -> ColumnElement[bool]:
    return (import_reviews.c.id == id) & (import_reviews.c.account_id == caller.account_id)


async def _drop_oldest(connection: AsyncConnection, caller: Caller) -> None:
    id = import_reviews.c.id
    own = select(id).where(import_reviews.c.account_id == caller.account_id)
    oldest = own.order_by(id.desc()).offset(limits.REVIEWS_PER_ACCOUNT)
    await connection.execute(delete(import_reviews).where(id.in_(oldest)))


def _columns(request: ImportRequest, imported: Imported) -> dict[str, bytes]:
    asked = ReviewRequest(
        **{name: getattr(request, name) for name in ReviewRequest.__struct_fields__}
    )
    return {"request": wire.encode(asked), "draft": wire.encode(_draft(imported))}


def _draft(imported: Imported) -> DraftSummary:
    left_out = set(imported.baseline.left_out)
    return DraftSummary(
        manifest=imported.manifest,
        ids=imported.baseline.ids,
        proposed={
            field.name: field.description
            for each in (imported.manifest.capabilities if imported.manifest else ())
            for field in each.fields or ()
            if not field.same_as
        },
        matches=imported.matches,
        opportunities=imported.opportunities,
        left_out=[each for each in imported.skipped if each.name in left_out],
        skipped=[each for each in imported.skipped if each.name not in left_out],
        warnings=imported.warnings,
        changes=imported.changes,
        listing=imported.listing.name if imported.listing else None,
    )
