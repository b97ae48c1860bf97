"""Taking a backup beside live traffic: the database and its files, as of one moment."""

import asyncio
from contextlib import aclosing
from datetime import datetime
from typing import IO

from msgspec import Struct
from sqlalchemy import exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.backups import archives, dumps
from piecework.server.backups.archives import Label, Writer
from piecework.server.backups.sites import WAIT_PATIENTLY, Site
from piecework.server.files.locker import open_storage
from piecework.server.files.storage import Storage
from piecework.server.store import schema
from piecework.server.store.database import Database, reachable
from piecework.server.store.tables.files import files

_HAS_CONTENT = files.c.status.not_in(("writing", "void"))


class Taken(Struct):
    taken_at: datetime
    files: int = 0
    #: The ids of files that should have had content, and had none.
    missing_files: list[str] = []
    #: Which of the home's own files it has.
    from_home: list[str] = []


async def take(site: Site, target: IO[bytes]) -> Taken:
    storage = await open_storage(site.home, site.files_url)
    async with reachable(site.database_url) as database, database.snapshot() as connection:
        await connection.execute(WAIT_PATIENTLY)
        label = await _label(connection)
        snapshot = (await connection.execute(select(func.pg_export_snapshot()))).scalar_one()
        taken = Taken(label.taken_at)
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


async def _label(connection: AsyncConnection) -> Label:
    revision = await schema.required_revision(connection)
    now = (await connection.execute(select(func.now()))).scalar_one()
    return Label(archives.FORMAT, schema.release(), revision, now)


def _add_home(archive: Writer, site: Site) -> list[str]:
    names = [name for name in archives.HOME_NAMES if (site.home / name).exists()]
    for name in names:
        archive.add(archives.HOME + name, (site.home / name).read_bytes())
    return names


async def _add_file(archive: Writer, storage: Storage, file_id: str) -> bool:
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
