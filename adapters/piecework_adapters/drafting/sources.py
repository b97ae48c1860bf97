"""Fetches or parses the description that the publisher gave, and reads it with its connector."""

import asyncio
from typing import Any

from msgspec.structs import asdict, replace

from piecework_adapters.connectors import documents, kinds, token_endpoints
from piecework_adapters.connectors.agents import ForeignAgent, Source
from piecework_adapters.connectors.calls import Access
from piecework_adapters.connectors.oauth import token_sources
from piecework_adapters.connectors.origins import origin_of, require_no_password
from piecework_adapters.connectors.redaction import CredentialRedactor
from piecework_adapters.net.outbound import Outbound, OutboundError
from piecework_schemas.errors import InvalidRequest, TooLarge
from piecework_schemas.imports import ImportRequest, OAuthClient, TokenEndpoint

_TAKES_OAUTH = (
    "The agent takes OAuth client credentials. Give --client-id, with the secret as the credential."
)


async def fetch(request: ImportRequest, outbound: Outbound) -> Any:
    """Fetches `source_url`.

    The credential is not sent if it is meant for a `url` of another origin.
    """
    source, source_url = _source(request), request.source_url or ""
    is_elsewhere = request.url and origin_of(request.url) != origin_of(source_url)
    secrets = CredentialRedactor(request.credential, source_url)
    # An SDK takes a second or more to load.
    calling = await asyncio.to_thread(kinds.calling, request.kind)
    try:
        key = None if is_elsewhere else await key_for(request, outbound)
        if key and request.oauth:
            secrets.add(key)
            source = replace(source, key_header=None)
        document = await calling.describe(Access(outbound=outbound, credential=key), source)
    except (OutboundError, InvalidRequest) as fault:
        cause = secrets.redact_error(str(fault))
        raise InvalidRequest(f"The agent's description could not be fetched. {cause}") from None
    return await asyncio.to_thread(secrets.redact_description, document)


async def key_for(request: ImportRequest, outbound: Outbound) -> str | None:
    """An OAuth client's secret is never sent in place of a token."""
    if not (client := request.oauth):
        return request.credential
    source = token_sources(outbound)(client, request.credential or "")
    return await source.token() if client.token_url else None


async def with_discovery(request: ImportRequest, outbound: Outbound) -> ImportRequest:
    """An MCP server names its token endpoint in metadata, as its list of tools needs a token."""
    client, url = request.oauth, request.url or request.source_url
    if request.kind != "mcp" or not (client and url) or client.token_url:
        return request
    found = await token_endpoints.discovered(Access(outbound=outbound), url)
    return replace(request, oauth=completed(client, found))


def completed(client: OAuthClient, endpoint: TokenEndpoint | None) -> OAuthClient:
    """The client, with the endpoint's settings where it has none of its own."""
    given = {key: value for key, value in asdict(client).items() if value}
    client = OAuthClient(**(asdict(endpoint) if endpoint else {}) | given)
    if not client.token_url:
        raise InvalidRequest("The agent names no token endpoint. Give one with --token-url.")
    require_no_password("token_url", client.token_url)
    return client


def document_in(request: ImportRequest) -> Any:
    try:
        return documents.parse((request.document or "").encode())
    except (InvalidRequest, TooLarge) as fault:
        raise type(fault)(f"{request.file_name or 'document'}: {fault.detail}") from None


def read(request: ImportRequest, document: Any) -> ForeignAgent:
    agent = kinds.reading(request.kind).read(document, _source(request))
    if not (endpoint := token_endpoints.described_in(document, agent.runtime({}).url)):
        return agent
    advice = [] if request.credential else [_TAKES_OAUTH]
    return replace(agent, token_endpoint=endpoint, warnings=[*agent.warnings, *advice])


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
