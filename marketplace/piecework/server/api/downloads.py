"""A stranger's content as an answer. No browser may run it as a page of the marketplace."""

import re
from urllib.parse import quote

from litestar.response import Stream

from piecework.server.api.calls import Call
from piecework.server.files import records
from piecework_schemas.files import File

_INERT = {
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox; default-src 'none'",
    "cache-control": "private, no-store",
}


async def find_file(call: Call, file_id: str) -> File:
    async with call.market.database.connection() as connection:
        return await records.find(connection, call.auth or call.caller, file_id)


async def file_content(call: Call, file_id: str) -> Stream:
    file = await find_file(call, file_id)
    pieces = await call.market.locker.contents.read(file, call.auth)
    return Stream(pieces, headers=attachment(file.name, file.media_type, file.size))


def attachment(name: str, media_type: str, size: int) -> dict[str, str]:
    return _INERT | {
        "content-type": media_type,
        "content-length": str(size),
        "content-disposition": _disposition(name),
    }


def _disposition(name: str) -> str:
    """As RFC 6266 has it: a plain name for old clients, and the true one encoded."""
    plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
