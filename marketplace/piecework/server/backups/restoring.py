"""Restoring an archive. Every refusal comes before the first change, and the database last."""

import asyncio
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct
from sqlalchemy import delete, func, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.backups import dumps, recovery, replay
from piecework.server.backups.archives import Archive
from piecework.server.backups.sites import WAIT_PATIENTLY, Site
from piecework.server.embedded.files import write_private
from piecework.server.files.locker import open_storage
from piecework.server.files.storage import Storage
from piecework.server.store import schema
from piecework.server.store.arrays import among
from piecework.server.store.database import reachable
from piecework.server.store.tables.files import files
from piecework.server.store.tables.tasks import leases, tasks
from piecework.server.tasks.books import audit_books
from piecework_schemas.accounts import Audit
from piecework_schemas.errors import Conflict

_HAS_TABLES = text("SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema)")
_SERVER_MAJOR = text("SELECT current_setting('server_version_num')::int / 10000")


class Restored(Struct):
    taken_at: datetime
    files: int
    #: They go on when a server starts.
    unfinished_tasks: int
    audit: Audit


async def restore(archive: Archive, site: Site) -> Restored:
    storage, sizes = await open_storage(site.home, site.files_url), archive.file_sizes()
    async with reachable(site.database_url) as database:
        async with database.transaction() as connection:
            await connection.execute(WAIT_PATIENTLY)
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
        return Restored(archive.label.taken_at, len(sizes), unfinished, await audit_books(database))


def copy_recovery_log(old_home: Path, home: Path) -> None:
    """The first server that starts in `home` replays it."""
    source, target = old_home / replay.FOLDER, home / replay.FOLDER
    if source.is_dir() and source.resolve() != target.resolve():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.copytree(source, target, dirs_exist_ok=True)


async def _require_empty(connection: AsyncConnection) -> None:
    if await connection.scalar(_HAS_TABLES):
        raise Conflict(
            "This database has tables already, and a restore replaces nothing. "
            "Create an empty one, and start no server on it until it is restored."
        )


def _restore_home(archive: Archive, site: Site) -> None:
    texts = {site.home / name: text for name, text in archive.home_texts().items()}
    for path, content in texts.items():
        if path.exists() and path.read_text(errors="replace") != content:
            raise Conflict(f"{path} is not the archive's. Move it away, or choose another --home.")
    for path, content in texts.items():
        site.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, content)


async def _restore_files(archive: Archive, sizes: dict[str, int], storage: Storage) -> None:
    """Content never changes, so what has outlived the database is left as it is."""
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
