"""Reads an app's authorization request, and makes the answers that the browser takes back."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from msgspec import Struct

from piecework.server.oauth import redirects, resources
from piecework.server.oauth.clients import Client, Clients
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TooLarge, quoted

_S256_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")


class Callback(Struct, frozen=True):
    """Where an answer goes. The URI is one that the client has registered."""

    uri: str
    state: str | None
    issuer: str

    @property
    def destination(self) -> str:
        return redirects.destination(self.uri) or ""

    def url(self, **answer: str) -> str:
        """`iss` tells an app that uses several servers which of them answered (RFC 9207)."""
        return redirects.with_parameters(self.uri, **answer, state=self.state, iss=self.issuer)


class AuthorizationRequest(Struct, frozen=True):
    client: Client
    callback: Callback
    code_challenge: str
    resource: str


class RefusedRequest(Exception):
    """A faulty request whose app can be told so."""

    def __init__(self, callback: Callback, code: str, detail: str) -> None:
        self.callback = callback
        self.detail = detail
        self.url = callback.url(error=code, error_description=detail)


def parameters_in(encoded: str) -> dict[str, str]:
    """Reads a query or a form. OAuth counts an empty parameter as absent, and forbids repeats."""
    if len(encoded) > limits.OAUTH_BYTES:
        raise TooLarge(f"An OAuth request may be {limits.OAUTH_BYTES:,} bytes at most.")
    parameters: dict[str, str] = {}
    for name, value in parse_qsl(encoded):
        if parameters.setdefault(name, value) != value:
            raise InvalidRequest(f"The parameter {quoted(name)} is given twice.")
    return parameters


async def read_request(
    clients: Clients, query: str, origin: str, account_id: str
) -> AuthorizationRequest:
    """`scope` is ignored, since every grant has the same one and its tokens say so."""
    asked = parameters_in(query)
    client = await clients.current(asked.get("client_id", ""), account_id)
    callback = Callback(_redirect_uri(client, asked), asked.get("state"), origin)
    if asked.get("response_type") != "code":
        raise RefusedRequest(callback, "unsupported_response_type", "response_type must be code.")
    challenge = asked.get("code_challenge", "")
    if asked.get("code_challenge_method") != "S256" or not _S256_CHALLENGE.fullmatch(challenge):
        detail = "PKCE is required: send a code_challenge, with the code_challenge_method S256."
        raise RefusedRequest(callback, "invalid_request", detail)
    if not (resource := resources.resource_named(asked.get("resource", origin), origin)):
        detail = f"resource must be {origin}, or one of its APIs, such as {origin}/mcp."
        raise RefusedRequest(callback, "invalid_target", detail)
    return AuthorizationRequest(client, callback, challenge, resource)


def _redirect_uri(client: Client, asked: Mapping[str, str]) -> str:
    only = client.redirect_uris[0] if len(client.redirect_uris) == 1 else ""
    uri = asked.get("redirect_uri", only)
    if not redirects.is_registered(uri, client.redirect_uris):
        raise InvalidRequest(
            "This link's redirect_uri is not one that the app has registered, so it may be "
            "forged. Nothing was connected."
        )
    return uri
