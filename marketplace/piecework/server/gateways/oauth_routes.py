"""OAuth's metadata, and its endpoints for apps. The consent page is in the web app."""

from typing import Any

from litestar import Request, Response, get, post
from litestar.params import FromPath

from piecework.server.gateways.lazy_imports import oauth_endpoints
from piecework.server.http.problems import known_error, status_of
from piecework.server.http.request import ApiRequest
from piecework.server.oauth.resources import METADATA_PATH, SCOPE, is_resource
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, TryLater, quoted

_CLIENT_AUTHENTICATION = ("none", "client_secret_basic", "client_secret_post")
#: OAuth's own documents describe these routes.
_PUBLIC: dict[str, Any] = {"public": True, "keyed": False, "include_in_schema": False}


def _oauth_error(request: Request[Any, Any, Any], error: Exception) -> Response[dict[str, str]]:
    known = known_error(request, error)
    code, headers = "invalid_request" if status_of(known) < 500 else "server_error", {}
    if isinstance(known, TryLater):
        code, headers = "temporarily_unavailable", {"Retry-After": str(known.retry_after_seconds)}
    body = {"error": code, "error_description": known.detail}
    return Response(body, status_code=status_of(known), headers=headers)


_ENDPOINT: dict[str, Any] = _PUBLIC | {"exception_handlers": {Exception: _oauth_error}}


@get("/.well-known/oauth-authorization-server", **_PUBLIC)
async def describe_authorization_server(request: ApiRequest) -> dict[str, object]:
    """RFC 8414."""
    origin = request.origin
    return {
        "issuer": origin,
        "authorization_endpoint": f"{origin}/oauth/authorize",
        "token_endpoint": f"{origin}/oauth/token",
        "registration_endpoint": f"{origin}/oauth/register",
        "revocation_endpoint": f"{origin}/oauth/revoke",
        "scopes_supported": [SCOPE],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": _CLIENT_AUTHENTICATION,
        "revocation_endpoint_auth_methods_supported": _CLIENT_AUTHENTICATION,
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }


@get([METADATA_PATH, f"{METADATA_PATH}/{{path:path}}"], **_PUBLIC)
async def describe_resource(request: ApiRequest, path: FromPath[str] = "/") -> dict[str, object]:
    """RFC 9728."""
    if not is_resource(path):
        raise NotFound(f"{quoted(path)} is not a protected resource. Try /mcp.")
    site = request.market.shared.site
    documents = {
        "resource_tos_uri": site.terms and f"{request.origin}/terms",
        "resource_policy_uri": site.privacy and f"{request.origin}/privacy",
    }
    return {
        "resource": f"{request.origin}{path}".rstrip("/"),
        "resource_name": site.name,
        **{name: url for name, url in documents.items() if url},
        "authorization_servers": [request.origin],
        "scopes_supported": [SCOPE],
        "bearer_methods_supported": ["header"],
    }


@post("/oauth/register", **_ENDPOINT)
async def register_client(request: ApiRequest) -> Response[bytes]:
    body = await request.read_bytes(limits.OAUTH_BYTES)
    return await (await oauth_endpoints())(request, body).register()


@post("/oauth/token", **_ENDPOINT)
async def issue_tokens(request: ApiRequest) -> Response[bytes]:
    body = await request.read_bytes(limits.OAUTH_BYTES)
    return await (await oauth_endpoints())(request, body).token()


@post("/oauth/revoke", **_ENDPOINT)
async def revoke_token(request: ApiRequest) -> Response[bytes]:
    body = await request.read_bytes(limits.OAUTH_BYTES)
    return await (await oauth_endpoints())(request, body).revoke()


ROUTES = (
    describe_authorization_server,
    describe_resource,
    register_client,
    issue_tokens,
    revoke_token,
)
