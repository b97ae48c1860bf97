"""Changing the operator's site, reading its terms, and accepting them."""

import asyncio
from base64 import b64encode
from dataclasses import dataclass

from msgspec import UNSET
from msgspec.structs import asdict, replace
from sqlalchemy import select

from piecework.server.accounts import accounts, consents
from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.icons import redraw_logo
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables import operations as tables
from piecework.server.shared_settings import SettingsStore
from piecework_schemas.errors import Conflict, NotFound
from piecework_schemas.pages import Page
from piecework_schemas.site import Consent, ConsentSource, Site, SiteChange, Terms


@dataclass(frozen=True)
class OperatorSite:
    database: Database
    cache: ReplicatedCache
    shared: SettingsStore
    clock: Clock

    async def read(self) -> Site:
        """Includes a change that another server has only just made."""
        await self.cache.refresh()
        return self.shared.site

    async def change(self, caller: Caller, asked: SiteChange) -> Site:
        caller.require_operator("manage")
        values = {name: value for name, value in asdict(asked).items() if value is not UNSET}
        if "name" in values:
            values["name"] = (values["name"] or Site().name).strip()
        if isinstance(asked.logo, str):
            png = await asyncio.to_thread(redraw_logo, asked.logo)
            values["logo"] = f"data:image/png;base64,{b64encode(png).decode()}"
        async with self.cache.change() as change:
            site = self.shared.site
            if asked.terms_version not in (UNSET, site.terms_version):
                raise Conflict(
                    f"The terms were changed meanwhile, and are at version {site.terms_version}. "
                    "Load them again, and repeat your change."
                )
            await self.shared.store_site(change, caller, replace(site, **values))
        return self.shared.site

    async def terms(self, version: int) -> Terms:
        if 0 < version <= (await self.read()).terms_version:
            async with self.database.connection() as connection:
                found = await connection.execute(select(tables.terms).filter_by(version=version))
                return Terms(**found.one()._asdict())
        raise NotFound(f"There is no version {version} of the terms.")

    async def is_consent_due(self, caller: Caller) -> bool:
        """It only decides whether the web app asks. Nothing is ever refused for it."""
        site = self.shared.site
        if not site.needs_consent or caller.operator or "manage" not in caller.scopes:
            return False
        async with self.database.connection() as connection:
            given = await consents.has_accepted(connection, caller.account_id, site.terms_version)
        return not given

    async def accept(self, caller: Caller, version: int | None, source: ConsentSource) -> None:
        caller.require("manage")
        async with self.database.transaction() as connection:
            now, member_id = self.clock.now(), caller.member_id
            await consents.record(connection, caller.account_id, version, source, now, member_id)

    async def consents_of(
        self, caller: Caller, name: str | None, window: PageRequest
    ) -> Page[Consent]:
        """Only the operator may name another account."""
        row = tables.consents.c
        query = select(*row["terms_version", "accepted_at", "source", "member_id"])
        async with self.database.connection() as connection:
            account = await accounts.readable(connection, caller, name)
            found = await connection.execute(query.where(row.account_id == account.id))
        given = [Consent(**each._asdict()) for each in found]
        return by_name(
            given, lambda one: f"{one.terms_version:09d}{one.member_id}", window, lambda one: one
        )
