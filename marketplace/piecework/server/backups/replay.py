"""Copies the recovery log to the home, and replays what a restored database is missing.

The log is a file a day, with a line of JSON for each note. Several processes may append the same
note, and a crash may cut a line short, so both are tolerated when it is read.
"""

import asyncio
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server import retention
from piecework.server.accounts import members
from piecework.server.billing import receipts
from piecework.server.billing.auto_topups import state as auto_topups
from piecework.server.cache import Change
from piecework.server.db.database import Database, among
from piecework.server.db.recovery_log import Kind
from piecework.server.db.tables import metadata
from piecework.server.db.tables.files import files
from piecework.server.db.tables.market import accounts, api_keys, listings
from piecework.server.db.tables.operations import recovery_log, shared_settings
from piecework.server.db.tables.signin import logins, second_factors
from piecework.server.db.tables.tasks import tasks
from piecework.server.files import file_store
from piecework.server.offboarding import erasure
from piecework.server.oversight import quarantines
from piecework_schemas import limits
from piecework_schemas.members import Role

log = logging.getLogger(__name__)

FOLDER = "recovery"
#: A note's time is set before its commit, so it may become visible after later ones.
_COMMIT_MARGIN = timedelta(minutes=1)
_KEPT = timedelta(days=limits.RECOVERY_LOG_DAYS)
_NOTES_AT_ONCE = 1_000
_TAIL_BYTES = limits.MIB
_REMOVED: dict[Kind, dict[str, object]] = {
    "password_changed": {"password_hash": None},
    "email_changed": {"email": None, "email_confirmed": False},
    # The factor that the backup lacks guarded both of these ways in.
    "second_factor_changed": {"password_hash": None, "email_confirmed": False},
    "recovery_codes_changed": {"recovery_digests": []},
}


class _Note(Struct, frozen=True):
    id: str
    kind: Kind
    subjects: list[str]
    detail: str | None
    at: datetime


class LogCopy:
    """One marketplace's recovery log in this server's home."""

    def __init__(self, database: Database, home: Path, marketplace_id: str) -> None:
        self._database = database
        self._folder = home / FOLDER / marketplace_id
        self._copied_to = datetime.now(UTC)
        self._recent: dict[str, datetime] = {}

    async def is_ahead(self) -> bool:
        """Whether it has a note that the database lacks, which only a restore can cause."""
        if not (newest := await asyncio.to_thread(self._newest)):
            return False
        self._copied_to = newest.at
        async with self._database.connection() as connection:
            known = select(exists().where(recovery_log.c.id == newest.id))
            return not await connection.scalar(known)

    async def replay(self, change: Change, now: datetime) -> int:
        """Applies, in order, each note that the database lacks. Returns how many there were."""
        count = 0
        for note in (note for day in self._days() for note in _notes_in(day)):
            added = insert(recovery_log).values(asdict(note)).on_conflict_do_nothing()
            if (await change.connection.execute(added)).rowcount:
                await _apply(change, note, now)
                count += 1
        return count

    async def catch_up(self) -> None:
        while notes := await self._uncopied():
            await asyncio.to_thread(self._append, notes)
            self._copied_to = max(self._copied_to, notes[-1].at)
            copied = self._recent | {note.id: note.at for note in notes}
            since = self._copied_to - _COMMIT_MARGIN
            self._recent = {id: at for id, at in copied.items() if at > since}

    async def prune(self) -> None:
        """Rows are kept longer than files, so that an old file is never mistaken for a restore."""
        for day in set(self._days(all_of_them=True)).difference(self._days()):
            day.unlink(missing_ok=True)
        async with self._database.connection() as connection:
            old = recovery_log.c.at < func.now() - _KEPT - timedelta(days=2)
            await connection.execute(delete(recovery_log).where(old))

    async def _uncopied(self) -> list[_Note]:
        row = recovery_log.c
        query = select(recovery_log).where(
            row.at > self._copied_to - _COMMIT_MARGIN, ~among(row.id, self._recent)
        )
        async with self._database.connection() as connection:
            rows = await connection.execute(query.order_by(row.at).limit(_NOTES_AT_ONCE))
        return [_Note(**each._asdict()) for each in rows]

    def _append(self, notes: Sequence[_Note]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Each note starts a line, in case the last one in the file was cut short.
        lines = b"".join(b"\n" + msgspec.json.encode(note) for note in notes)
        with (self._folder / _name_of(notes[-1].at)).open("ab", buffering=0) as day:
            day.write(lines)
            os.fsync(day.fileno())

    def _days(self, *, all_of_them: bool = False) -> list[Path]:
        first = "" if all_of_them else _name_of(datetime.now(UTC) - _KEPT)
        return sorted(day for day in self._folder.glob("*.jsonl") if day.name >= first)

    def _newest(self) -> _Note | None:
        for day in reversed(self._days()):
            for start in (max(0, day.stat().st_size - _TAIL_BYTES), 0):
                if notes := list(_notes_in(day, start)):
                    return max(notes, key=lambda note: note.at)
        return None


def _name_of(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d}.jsonl"


def _notes_in(day: Path, start: int = 0) -> Iterator[_Note]:
    with day.open("rb") as lines:
        lines.seek(start)
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                yield msgspec.json.decode(line, type=_Note)


async def _apply(change: Change, note: _Note, now: datetime) -> None:
    """The caller touches every account afterwards, which reloads keys and webhooks too."""
    connection, ids = change.connection, note.subjects
    match note.kind:
        case "key_revoked":
            keys = update(api_keys).where(among(api_keys.c.id, ids))
            await connection.execute(keys.values(revoked_at=note.at))
        case kind if kind in _REMOVED or kind == "member_role":
            await _change_member(change, note, now)
        case "account_suspension" | "listing_suspension":
            await _suspend(change, note)
        case "quarantine":
            await quarantines.replay(change, str(note.detail))
        case "task_erased":
            await retention.erase_tasks(connection, among(tasks.c.id, ids), now)
            await retention.erase_labels(connection, among(tasks.c.id, ids))
        case "file_deleted":
            await file_store.discard(connection, among(files.c.id, ids), now)
        case "rows_deleted":
            await _delete(connection, str(note.detail), ids)
        case "setting":
            setting = update(shared_settings).where(among(shared_settings.c.name, ids))
            await connection.execute(setting.values(value=note.detail))
            await change.touch("settings", "all")
        case _:
            await _apply_to_billing(change, note)


async def _apply_to_billing(change: Change, note: _Note) -> None:
    match note.kind:
        case "receipt":
            await receipts.replay(change.connection, note.subjects[0], str(note.detail))
        case "auto_topup_changed":
            await auto_topups.stop_after_restore(change.connection, note.subjects)
        case "account_closed":
            await erasure.mark_closed(change, note.subjects[0], note.at)
        case "payout":
            pass  # The operator confirms these, and only then are they booked.


async def _change_member(change: Change, note: _Note, now: datetime) -> None:
    if note.kind == "member_role":
        role: Role | None = msgspec.convert(note.detail, Role | None)
        await members.replay_role(change, note.subjects[0], role, now)
        return
    table = second_factors if note.kind == "recovery_codes_changed" else logins
    own = update(table).where(among(table.c.member_id, note.subjects))
    await change.connection.execute(own.values(_REMOVED[note.kind]))
    if note.kind == "second_factor_changed":
        stale = delete(second_factors).where(among(second_factors.c.member_id, note.subjects))
        await change.connection.execute(stale)


async def _suspend(change: Change, note: _Note) -> None:
    """A note with no detail is a reinstatement."""
    table = accounts if note.kind == "account_suspension" else listings
    suspended = update(table).where(among(table.c.id, note.subjects))
    await change.connection.execute(suspended.values(suspension=note.detail))
    affected = among(listings.c.id, note.subjects) | among(listings.c.account_id, note.subjects)
    found = await change.connection.scalars(select(listings.c.id).where(affected))
    await change.touch("listing", *found)


async def _delete(connection: AsyncConnection, name: str, ids: list[str]) -> None:
    table = metadata.tables[name]
    await connection.execute(delete(table).where(among(table.c.id, ids)))
