"""Stores the shared settings and the operator's site, and keeps each process's copy current.

A variable such as PIECEWORK_TAKE_PERCENT gives a setting its first value. From then on only the
operator changes it, and a server whose variable contradicts the stored value does not start.
"""

import logging
from collections.abc import Collection, Mapping

from msgspec import json
from msgspec.structs import asdict, replace
from sqlalchemy import exists, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR, digest
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db import audit_log, recovery_log
from piecework.server.db.tables.operations import decisions, operator_keys, shared_settings, terms
from piecework.server.db.tables.tasks import leases
from piecework.server.settings import Settings, variable_of
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.oversight import DecisionAction
from piecework_schemas.shared_settings import (
    NAMES,
    SettingsChange,
    SharedSettings,
    as_texts,
    with_defaults,
)
from piecework_schemas.site import Site

log = logging.getLogger(__name__)

#: By name. None is a setting that has its default. One that no server has known yet is absent.
_Stored = Mapping[str, str | None]
#: The name under which the site is stored, as JSON. Its terms are in a table of their own.
_SITE = "site"


class SettingsStore:
    def __init__(self, settings: Settings, cache: ReplicatedCache, clock: Clock) -> None:
        #: Read it at each use, because it is replaced whenever the operator changes a setting.
        self.current = SharedSettings()
        self.site = Site()
        self._settings = settings
        self._cache = cache
        self._clock = clock
        cache.follow("settings", self._reload)

    async def start(self) -> None:
        """Stores what this server's variables add, or refuses them."""
        async with self._cache.change() as change:
            connection, variables = change.connection, self._settings.shared_variables()
            for warning in await check_variables(connection, variables):
                log.warning("%s", warning)
            stored = await _stored(connection)
            first = {name: variables.get(name) for name in NAMES if name not in stored}
            later = {name: text for name, text in variables.items() if not stored.get(name, text)}
            for name, text in later.items():
                reason = f"A server was started with {variable_of(name)}."
                await self._record_setting(change, OPERATOR, name, text, reason)
            await self._store(change, first | later)
            await self._adopt_operator_key(change)

    async def read(self, caller: Caller) -> SharedSettings:
        """Includes a change that another server has only just made."""
        caller.require_operator("read")
        await self._cache.refresh()
        return self.current

    async def change(self, caller: Caller, asked: SettingsChange) -> SharedSettings:
        caller.require_operator("manage")
        if not (texts := as_texts(asked)):
            raise InvalidRequest(f"Name a setting to change: {', '.join(NAMES)}.")
        if asked.payout_schedule not in (None, "manual") and not self._settings.stripe_key:
            raise Conflict("payout_schedule needs Stripe. Set PIECEWORK_STRIPE_KEY first.")
        async with self._cache.change() as change:
            for name, text in texts.items():
                await self._record_setting(change, caller, name, text, asked.reason)
            await self._store(change, texts)
        return self.current

    async def store_site(self, change: Change, caller: Caller, site: Site) -> None:
        """Other terms, or another privacy policy, become the next version."""
        old = asdict(self.site)
        if not (changed := [name for name, value in asdict(site).items() if value != old[name]]):
            return
        await self._record(change, caller, "change_site", ", ".join(changed))
        if "terms" in changed or "privacy" in changed:
            row = insert(terms).values(terms=site.terms, privacy=site.privacy)
            await change.connection.execute(
                row.values(version=self.site.terms_version + 1, published_at=self._clock.now())
            )
        rest = replace(site, terms=None, privacy=None, terms_version=0)
        await self._store(change, {_SITE: json.encode(rest).decode()})

    async def _adopt_operator_key(self, change: Change) -> None:
        """A server with a new key replaces the old one on every server, restarted yet or not."""
        connection, hashed = change.connection, digest(self._settings.operator_key)
        known = {
            row.digest: row.is_current for row in await connection.execute(select(operator_keys))
        }
        if known.get(hashed):
            return
        if hashed in known and await _is_in_use(connection):
            raise Conflict(
                "This server's operator key has been replaced, and other servers run with the new "
                "one. Give every server the same PIECEWORK_OPERATOR_KEY."
            )
        await connection.execute(
            insert(operator_keys).values(digest=hashed).on_conflict_do_nothing()
        )
        is_current = operator_keys.c.digest == hashed
        await connection.execute(update(operator_keys).values(is_current=is_current))
        await change.touch("account", OPERATOR.account_id)
        if known:
            await self._record(change, OPERATOR, "replace_operator_key", OPERATOR.account_name)
            log.warning(
                "This server has another operator key, which replaces the old one everywhere"
            )

    async def _record_setting(
        self, change: Change, caller: Caller, name: str, text: str, reason: str
    ) -> None:
        if text != (old := as_texts(self.current)[name]):
            values = {"old_value": old, "new_value": text}
            await self._record(change, caller, "change_setting", name, reason=reason, **values)
            await recovery_log.note(change.connection, "setting", [name], text)

    async def _record(
        self, change: Change, caller: Caller, action: DecisionAction, subject: str, **details: str
    ) -> None:
        now = self._clock.now()
        await audit_log.record(change.connection, caller.key_id, now, action, subject, **details)

    async def _store(self, change: Change, texts: _Stored) -> None:
        if not texts:
            return
        connection = change.connection
        _in_force({**await _stored(connection), **texts})  # Refuses values that do not go together.
        row = insert(shared_settings)
        row = row.on_conflict_do_update(index_elements=["name"], set_={"value": row.excluded.value})
        await connection.execute(row, [{"name": k, "value": v} for k, v in texts.items()])
        await change.touch("settings", "all")

    async def _reload(self, connection: AsyncConnection, _: Collection[str] | None) -> None:
        stored = await _stored(connection)
        site = json.decode(stored.get(_SITE) or "{}", type=Site)
        newest = await connection.execute(select(terms).order_by(terms.c.version.desc()).limit(1))
        if row := newest.first():
            site = replace(site, terms=row.terms, privacy=row.privacy, terms_version=row.version)
        self.current, self.site = _in_force(stored), site


async def check_variables(connection: AsyncConnection, variables: Mapping[str, str]) -> list[str]:
    """Raises for a variable that contradicts its setting, and returns warnings of outdated ones.

    A value that the operator has since replaced is only warned of. Otherwise each change would
    keep every server from restarting until its environment had been edited.
    """
    stored, warnings = await _stored(connection), []
    current = as_texts(_in_force(stored))
    is_in_use = await _is_in_use(connection)
    for name, text in variables.items():
        is_fixed = stored.get(name) or (name in stored and is_in_use)
        if not is_fixed or text == current[name]:
            continue
        variable = variable_of(name)
        conflict = f"{variable} is {text}, but this marketplace's {name} is {current[name]}."
        if not await _was_replaced(connection, name, text):
            raise Conflict(
                f"{conflict} Unset the variable. To change the setting on every server, run: "
                f"piecework settings set {name} {text} --reason REASON"
            )
        warnings.append(f"{conflict} The operator changed it, so unset the variable.")
    return warnings


async def _is_in_use(connection: AsyncConnection) -> bool:
    """Whether another server is running. One that is starting has no lease yet."""
    return bool(await connection.scalar(select(exists().where(leases.c.expires_at > func.now()))))


async def _was_replaced(connection: AsyncConnection, name: str, text: str) -> bool:
    decision = decisions.c
    same = (decision.action == "change_setting", decision.subject == name)
    return bool(await connection.scalar(select(exists().where(*same, decision.old_value == text))))


async def _stored(connection: AsyncConnection) -> _Stored:
    return {row.name: row.value for row in await connection.execute(select(shared_settings))}


def _in_force(stored: _Stored) -> SharedSettings:
    return with_defaults({name: text for name, text in stored.items() if text is not None})
