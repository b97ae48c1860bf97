"""Takes a backup of a live marketplace, and restores one.

A backup has the database and its files as of one moment. A restore makes all its checks before its
first change, and loads the database last.
"""

import asyncio
import shutil
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from msgspec import Struct
from sqlalchemy import delete, exists, func, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.private_files import write_private
from piecework.server.backups import archives, dumps, recovery, replay
from piecework.server.backups.archives import Archive, ArchiveLabel, ArchiveWriter
from piecework.server.db import schema
from piecework.server.db.database import Database, among, reachable
from piecework.server.db.tables.files import files
from piecework.server.db.tables.tasks import leases, tasks
from piecework.server.files.access import open_storage
from piecework.server.files.storage import Storage
from piecework.server.tasks import payload_months
from piecework.server.tasks.audit import audit_books
from piecework_schemas.accounts import Audit
from piecework_schemas.errors import Conflict

#: Otherwise PostgreSQL ends a transaction that waits for pg_dump or pg_restore.
_NO_IDLE_TIMEOUT = text("SET LOCAL idle_in_transaction_session_timeout = 0")
_HAS_CONTENT = files.c.status.not_in(("writing", "void"))
_HAS_TABLES = text("SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema)")
_SERVER_MAJOR = text("SELECT current_setting('server_version_num')::int / 10000")


@dataclass(frozen=True)
class Installation:
    database_url: str = field(repr=False)
    home: Path
    #: The bucket of its files, if they are not in its home.
    files_url: str | None
    #: The folder with pg_dump and pg_restore.
    programs: Path


class BackupResult(Struct):
    taken_at: datetime
    files: int = 0
    #: The ids of files that should have had content, and had none.
    missing_files: list[str] = []
    #: The names of the home's files that are in the archive.
    from_home: list[str] = []


async def back_up(site: Installation, target: IO[bytes]) -> BackupResult:
    storage = await open_storage(site.home, site.files_url)
    async with (
        reachable(site.database_url) as database,
        payload_months.holding_all(database),
        database.snapshot() as connection,
    ):
        await connection.execute(_NO_IDLE_TIMEOUT)
        label = await _label(connection)
        snapshot = (await connection.execute(select(func.pg_export_snapshot()))).scalar_one()
        taken = BackupResult(label.taken_at)
        with archives.writing(target, label) as archive:
            taken.from_home = _add_home(archive, site)
            # Files go first, as only they can be deleted from under the snapshot.
            for file_id in await connection.scalars(select(files.c.id).where(_HAS_CONTENT)):
                if await _add_file(archive, storage, file_id):
                    taken.files += 1
                elif await _is_still_kept(database, file_id):
                    taken.missing_files.append(file_id)
            with archive.member(archives.DATABASE) as dump:
                await asyncio.to_thread(
                    dumps.dump, site.programs, site.database_url, snapshot, dump
                )
    return taken


class RestoreResult(Struct):
    taken_at: datetime
    files: int
    #: These resume when a server starts.
    unfinished_tasks: int
    audit: Audit


async def restore(archive: Archive, site: Installation) -> RestoreResult:
    storage, sizes = await open_storage(site.home, site.files_url), archive.file_sizes()
    async with reachable(site.database_url) as database:
        async with database.transaction() as connection:
            await connection.execute(_NO_IDLE_TIMEOUT)
            await schema.take_turn(connection)
            await _require_empty(connection)
            _restore_home(archive, site)
            await _restore_files(archive, sizes, storage)
            major = (await connection.execute(_SERVER_MAJOR)).scalar_one()
            with archive.database() as dump:
                await asyncio.to_thread(dumps.load, site.programs, site.database_url, dump, major)
            await schema.upgrade(connection)
            await recovery.begin(connection, archive.label.taken_at, datetime.now(UTC))
            unfinished = await _make_ready(connection, list(sizes))
        return RestoreResult(
            archive.label.taken_at, len(sizes), unfinished, await audit_books(database)
        )


def copy_recovery_log(old_home: Path, home: Path) -> None:
    """Copies the old home's recovery log. The first server to start in `home` replays it."""
    source, target = old_home / replay.FOLDER, home / replay.FOLDER
    if source.is_dir() and source.resolve() != target.resolve():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.copytree(source, target, dirs_exist_ok=True)


async def _label(connection: AsyncConnection) -> ArchiveLabel:
    revision = await schema.required_revision(connection)
    now = (await connection.execute(select(func.now()))).scalar_one()
    return ArchiveLabel(archives.FORMAT, schema.release(), revision, now)


def _add_home(archive: ArchiveWriter, site: Installation) -> list[str]:
    names = [name for name in archives.HOME_NAMES if (site.home / name).exists()]
    for name in names:
        archive.add(archives.HOME + name, (site.home / name).read_bytes())
    return names


async def _add_file(archive: ArchiveWriter, storage: Storage, file_id: str) -> bool:
    async with aclosing(storage.read(file_id)) as pieces:
        try:
            first = await anext(pieces, b"")
        except FileNotFoundError:
            return False
        with archive.member(archives.FILES + file_id) as member:
            member.write(first)
            async for piece in pieces:
                member.write(piece)
    return True


async def _is_still_kept(database: Database, file_id: str) -> bool:
    async with database.connection() as connection:
        kept = exists().where(files.c.id == file_id, _HAS_CONTENT)
        return bool(await connection.scalar(select(kept)))


async def _require_empty(connection: AsyncConnection) -> None:
    if await connection.scalar(_HAS_TABLES):
        raise Conflict(
            "This database has tables already, and a restore replaces nothing. "
            "Create an empty one, and start no server on it until it is restored."
        )


def _restore_home(archive: Archive, site: Installation) -> None:
    texts = {site.home / name: text for name, text in archive.home_texts().items()}
    for path, content in texts.items():
        if path.exists() and path.read_text(errors="replace") != content:
            raise Conflict(f"{path} is not the archive's. Move it away, or choose another --home.")
    for path, content in texts.items():
        site.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, content)


async def _restore_files(archive: Archive, sizes: dict[str, int], storage: Storage) -> None:
    """A file's content never changes, so one that survived in storage is left as it is."""
    for file_id, size in sizes.items():
        if await _size_of(storage, file_id) != size:
            await storage.remove(file_id)
            await storage.put(file_id, archive.content_of(file_id))


async def _size_of(storage: Storage, file_id: str) -> int | None:
    with suppress(FileNotFoundError):
        return sum([len(piece) async for piece in storage.read(file_id)])
    return None


async def _make_ready(connection: AsyncConnection, file_ids: list[str]) -> int:
    """Returns how many tasks are unfinished."""
    await connection.execute(delete(leases))
    without_content = update(files).where(~among(files.c.id, file_ids))
    await connection.execute(without_content.values(status="void", expires_at=files.c.created_at))
    # A dump has no statistics, and without them the first plans would be guesses.
    await connection.execute(text("ANALYZE (SKIP_LOCKED)"))
    unfinished = select(func.count()).where(tasks.c.finished_at.is_(None))
    return (await connection.execute(unfinished)).scalar_one()
