"""Files that pass through a door inside a message."""

from collections.abc import AsyncIterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

from sqlalchemy import select

from piecework.server.api.calls import Call
from piecework.server.files import records
from piecework.server.files.places import places_in
from piecework.server.files.uploads import Upload
from piecework.server.store.tables.files import files
from piecework_adapters.doors.counter import Attachment
from piecework_schemas.errors import NotFound
from piecework_schemas.fields import Field
from piecework_schemas.files import File


class Attachments:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._locker = call.market.locker
        self._database = call.market.database

    def is_file(self, field: Field) -> bool:
        return any(place in ((), (None,)) for place in places_in(field.schema))

    async def keep(self, attachment: Attachment) -> str:
        caller = self._call.caller
        caller.require("buy")
        upload = Upload(
            name=attachment.name,
            media_type=attachment.media_type,
            size=len(attachment.content),
            pieces=_whole(attachment.content),
        )
        earlier = await self._earlier(caller.account_id, attachment)
        return earlier or (await self._locker.contents.store(caller, upload)).id

    async def named_in(self, fields: dict[str, Any]) -> list[File]:
        """Those that the customer has not deleted since."""
        found = []
        for file_id in self._locker.named_in(fields):
            async with self._database.connection() as connection:
                with suppress(NotFound):
                    found.append(await records.find(connection, self._call.caller, file_id))
        return found

    async def read(self, file: File) -> bytes:
        return b"".join([piece async for piece in await self._locker.contents.read(file)])

    async def _earlier(self, account_id: str, attachment: Attachment) -> str | None:
        same = select(files.c.id).where(
            files.c.account_id == account_id,
            files.c.status == "kept",
            files.c.name == attachment.name,
            files.c.media_type == attachment.media_type,
            files.c.sha256 == sha256(attachment.content).hexdigest(),
        )
        async with self._database.connection() as connection:
            file_id: str | None = await connection.scalar(same.order_by(files.c.id).limit(1))
        return file_id


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content
