"""Registration, tokens and revocation, served by the MCP SDK's handlers over our own records.

The handlers read the requests, check PKCE and write the answers. Expiry is left to `OAuthGrants`,
which has the server's clock.
"""

import math
from base64 import b64decode
from collections.abc import Awaitable, Callable
from typing import Any, cast
from urllib.parse import unquote

import msgspec
from litestar import Response
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import AuthenticationError
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    RegistrationError,
    TokenError,
)
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import DEFAULT_GRANT_TYPES, OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from starlette.datastructures import FormData
from starlette.requests import Request as SdkRequest
from starlette.responses import Response as SdkResponse

from piecework.server.http.request import ApiRequest
from piecework.server.oauth.authorization import parameters_in
from piecework.server.oauth.clients import InvalidRedirectUri
from piecework.server.oauth.grants import Grant, Tokens
from piecework.server.oauth.resources import SCOPE, covers, resource_named

_SHORTEST_VERIFIER_CHARS = 43


class _Registration(msgspec.Struct):
    """The URIs as they were sent. The SDK normalises them, but they must match exactly."""

    redirect_uris: list[str]


class _ReadRequest(SdkRequest):
    """A request whose body has been read within its limit."""

    def __init__(self, request: ApiRequest, body: bytes, form: dict[str, str]) -> None:
        super().__init__({"type": "http", "headers": request.scope["headers"]})
        self._body, self._form = body, FormData(form)


class OAuthEndpoints:
    """Serves one request. To the SDK's handlers it is both provider and client authenticator."""

    def __init__(self, request: ApiRequest, body: bytes) -> None:
        self._request = request
        self._body = body
        self._form: dict[str, str] = {}
        self._clients = request.market.oauth_clients
        self._grants = request.market.oauth_grants
        #: The grant of the code or token that the handler has loaded.
        self._grant: Grant

    async def register(self) -> Response[bytes]:
        handler = RegistrationHandler(cast("Any", self), ClientRegistrationOptions(enabled=True))
        return await self._answer(handler.handle)

    async def token(self) -> Response[bytes]:
        self._form = parameters_in(self._body.decode(errors="replace"))
        return await self._answer(TokenHandler(cast("Any", self), cast("Any", self)).handle)

    async def revoke(self) -> Response[bytes]:
        self._form = parameters_in(self._body.decode(errors="replace"))
        # RFC 7009 has a server ignore a hint that it does not know, which the SDK would refuse.
        self._form.pop("token_type_hint", None)
        return await self._answer(RevocationHandler(cast("Any", self), cast("Any", self)).handle)

    async def register_client(self, client: OAuthClientInformationFull) -> None:
        """The SDK answers with `client`, so it is given the scope and grant types in force."""
        client.scope, client.grant_types = SCOPE, list(DEFAULT_GRANT_TYPES)
        try:
            uris = msgspec.json.decode(self._body, type=_Registration).redirect_uris
            await self._clients.register(
                *(client.client_id, client.client_name, uris, client.client_secret),
                self._request.address,
            )
        except InvalidRedirectUri as fault:
            raise RegistrationError("invalid_redirect_uri", fault.detail) from None
        except msgspec.DecodeError as fault:
            raise RegistrationError("invalid_client_metadata", str(fault)) from None

    async def authenticate_request(self, _: SdkRequest) -> OAuthClientInformationFull:
        """Replaces the SDK's authenticator, which needs the secret to be stored as it is."""
        id, secret = self._credentials()
        if not ((client := await self._clients.stored(id)) and client.has_secret(secret)):
            raise AuthenticationError("The client is not registered, or its secret is wrong.")
        return OAuthClientInformationFull(client_id=id)

    async def load_authorization_code(self, _: object, code: str) -> AuthorizationCode | None:
        if not (grant := await self._grants.with_code(code)):
            return None
        self._grant = grant
        return AuthorizationCode(
            code=code,
            scopes=[SCOPE],
            expires_at=math.inf,
            client_id=grant.client_id,
            code_challenge=grant.code_challenge,
            redirect_uri=AnyUrl(grant.redirect_uri),
            # OAuth 2.1 lets a client leave it out here, as PKCE binds the code.
            redirect_uri_provided_explicitly="redirect_uri" in self._form,
        )

    async def exchange_authorization_code(self, *_: object) -> OAuthToken:
        if len(self._form["code_verifier"]) < _SHORTEST_VERIFIER_CHARS:
            detail = f"code_verifier needs {_SHORTEST_VERIFIER_CHARS} characters at least."
            raise TokenError("invalid_request", detail)
        self._require_granted_resource()
        return _issued(await self._grants.exchange_code(self._grant), "code")

    async def load_refresh_token(self, _: object, token: str) -> RefreshToken | None:
        """Hosts repeat the scopes that they first asked for. They get `SCOPE` whatever they ask."""
        if not (grant := await self._grants.with_refresh_token(token)):
            return None
        self._grant, asked = grant, self._form.get("scope", "").split()
        return RefreshToken(token=token, client_id=grant.client_id, scopes=asked)

    async def exchange_refresh_token(self, _: object, old: RefreshToken, __: object) -> OAuthToken:
        self._require_granted_resource()
        return _issued(await self._grants.refresh(self._grant, old.token), "refresh token")

    async def load_access_token(self, token: str) -> AccessToken | None:
        if not (grant := await self._grants.with_access_token(token)):
            return None
        self._grant = grant
        return AccessToken(token=token, client_id=grant.client_id, scopes=[SCOPE])

    async def revoke_token(self, _: object) -> None:
        await self._grants.revoke(self._grant.key_id)

    def _credentials(self) -> tuple[str, str]:
        scheme, _, encoded = (self._request.header(b"authorization") or "").partition(" ")
        if scheme.lower() != "basic":
            return self._form.get("client_id", ""), self._form.get("client_secret", "")
        try:
            id, _, secret = b64decode(encoded).decode().rpartition(":")
        except ValueError:
            raise AuthenticationError("The Basic credentials cannot be read.") from None
        return unquote(id), unquote(secret)

    def _require_granted_resource(self) -> None:
        if url := self._form.get("resource"):
            asked = resource_named(url, self._request.origin)
            if not (asked and covers(self._grant.resource, asked)):
                raise TokenError("invalid_target", f"The grant is for {self._grant.resource}.")

    async def _answer(
        self, handle: Callable[[SdkRequest], Awaitable[SdkResponse]]
    ) -> Response[bytes]:
        answer = await handle(_ReadRequest(self._request, self._body, self._form))
        headers = {k: v for k, v in answer.headers.items() if not k.startswith("content-")}
        return Response(
            bytes(answer.body),
            status_code=answer.status_code,
            media_type="application/json",
            headers=headers | {"cache-control": "no-store"},
        )


def _issued(tokens: Tokens | None, what: str) -> OAuthToken:
    if not tokens:
        detail = f"This {what} has been used before, so the grant is revoked. Connect again."
        raise TokenError("invalid_grant", detail)
    return OAuthToken(
        access_token=tokens.access,
        refresh_token=tokens.refresh,
        expires_in=tokens.expires_in_seconds,
        scope=SCOPE,
    )
