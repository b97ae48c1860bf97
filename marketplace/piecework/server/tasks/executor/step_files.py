"""A step's files, which the marketplace reads and stores on behalf of a foreign agent."""

from collections.abc import AsyncIterator

from piecework.server.files import records
from piecework.server.files.contents import Contents
from piecework.server.files.uploads import Upload
from piecework.server.store.database import Database
from piecework.server.tasks.grants import Grant
from piecework_adapters.foreign.attachments import mended, require_small
from piecework_adapters.foreign.calls import Attachment


class StepFiles:
    def __init__(self, grant: Grant, contents: Contents, database: Database) -> None:
        self.given = grant.files
        self.may_store = grant.may_upload
        self._grant = grant
        self._contents = contents
        self._database = database
        self._read_bytes = 0

    async def read(self, file_id: str) -> Attachment:
        async with self._database.connection() as connection:
            file = await records.find(connection, self._grant, file_id)
        self._read_bytes += file.size
        require_small(self._read_bytes)
        content = b"".join([piece async for piece in await self._contents.read(file, self._grant)])
        return Attachment(file.name, file.media_type, content)

    async def store(self, attachment: Attachment) -> str:
        attachment = mended(attachment)
        upload = Upload(
            name=attachment.name,
            media_type=attachment.media_type,
            size=len(attachment.content),
            pieces=_whole(attachment.content),
        )
        return (await self._contents.store(self._grant, upload)).id


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content
