"""Fetches or parses the description that the publisher gave, and reads it with its connector."""

import asyncio
from typing import Any

from piecework_adapters.connectors import documents, kinds
from piecework_adapters.connectors.agents import ForeignAgent, Source
from piecework_adapters.connectors.calls import Access
from piecework_adapters.connectors.origins import origin_of, require_no_password
from piecework_adapters.connectors.redaction import CredentialRedactor
from piecework_adapters.net.outbound import Outbound, OutboundError
from piecework_schemas.errors import InvalidRequest, TooLarge
from piecework_schemas.imports import ImportRequest


async def fetch(request: ImportRequest, outbound: Outbound) -> Any:
    """Fetches `source_url`.

    The credential is not sent if it is meant for a `url` of another origin.
    """
    source, source_url = _source(request), request.source_url or ""
    is_elsewhere = request.url and origin_of(request.url) != origin_of(source_url)
    access = Access(outbound=outbound, credential=None if is_elsewhere else request.credential)
    secrets = CredentialRedactor(request.credential, source_url)
    # An SDK takes a second or more to load.
    calling = await asyncio.to_thread(kinds.calling, request.kind)
    try:
        document = await calling.describe(access, source)
    except (OutboundError, InvalidRequest) as fault:
        cause = secrets.redact_error(str(fault))
        raise InvalidRequest(f"The agent's description could not be fetched. {cause}") from None
    return await asyncio.to_thread(secrets.redact_description, document)


def document_in(request: ImportRequest) -> Any:
    try:
        return documents.parse((request.document or "").encode())
    except (InvalidRequest, TooLarge) as fault:
        raise type(fault)(f"{request.file_name or 'document'}: {fault.detail}") from None


def read(request: ImportRequest, document: Any) -> ForeignAgent:
    return kinds.reading(request.kind).read(document, _source(request))


def require_intended(request: ImportRequest, url: str) -> None:
    """Refuses to send the credential to an origin that only the fetched description names."""
    # An actor's page is on apify.com, and the address of Apify's API comes from no description.
    given = request.url or (None if request.kind == "apify" else request.source_url)
    if request.credential and given and origin_of(given) != origin_of(url):
        raise InvalidRequest(
            f"The credential was given for {origin_of(given)}, but the agent is called at "
            f"{origin_of(url)}. If it is meant for that, give the agent's address as --url."
        )


def _source(request: ImportRequest) -> Source:
    for key in ("source_url", "url"):
        require_no_password(key, address := getattr(request, key))
        if address:
            origin_of(address)
    target = request.target or (request.baseline.target if request.baseline else None)
    earlier = getattr(request.edited.runtime, "key_header", None) if request.edited else None
    key_header = request.choices.key_header or earlier
    return Source(
        source_url=request.source_url, url=request.url, target=target, key_header=key_header
    )
