"""Fetches the document that describes a web API."""

import asyncio
from collections.abc import Mapping
from typing import Any

from piecework_adapters.foreign import documents
from piecework_adapters.foreign.calls import Access
from piecework_adapters.outbound import Response
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest

_SECONDS = 30


async def download(access: Access, url: str, headers: Mapping[str, str]) -> Response:
    return await access.outbound.request(
        "GET",
        url,
        headers={"Accept": "application/json, */*;q=0.5", **access.headers, **headers},
        body=None,
        timeout_seconds=_SECONDS,
        max_bytes=limits.SOURCE_BYTES,
    )


async def document_in(response: Response) -> Any:
    """The largest take seconds to parse, for which other requests must not wait."""
    if not 200 <= response.status < 300:
        raise InvalidRequest(
            f"The source answered HTTP {response.status}. "
            "Check its address and the credential, or import a saved copy."
        )
    return await asyncio.to_thread(documents.parse, response.body)
