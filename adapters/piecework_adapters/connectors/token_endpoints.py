"""Finds where an agent's OAuth tokens come from: in its description, or in its metadata."""

from collections.abc import Iterator
from typing import Any

from yarl import URL

from piecework_adapters.connectors.calls import Access
from piecework_adapters.connectors.documents import as_dict, as_list, download
from piecework_adapters.connectors.http_responses import error_body
from piecework_adapters.connectors.tool_lists import Json, text_at
from piecework_adapters.net.outbound import OutboundError, http_url
from piecework_schemas import limits
from piecework_schemas.imports import TokenEndpoint

_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_SERVER_METADATA = ("/.well-known/oauth-authorization-server", "/.well-known/openid-configuration")


def described_in(document: Any, agent_url: str | None) -> TokenEndpoint | None:
    """The client credentials flow of an OpenAPI or Swagger document, or of an A2A card."""
    root = as_dict(document)
    schemes = as_dict(root.get("components", root)).get("securitySchemes")
    for name, scheme in as_dict(schemes or root.get("securityDefinitions")).items():
        if url := _safe_url(text_at(_flow_of(as_dict(scheme)), "tokenUrl"), agent_url):
            return _endpoint(url, list(_scopes_required(root, name)))
    return None


async def discovered(access: Access, agent_url: str) -> TokenEndpoint | None:
    """Follows an MCP server's metadata (RFC 9728) to its authorization server's (RFC 8414)."""
    if not (url := http_url(agent_url)):
        return None
    resource = await _first_found(access, [*_inserted(url, _RESOURCE_METADATA)], "resource")
    issuers = as_list(resource.get("authorization_servers")) or [str(url.origin())]
    if not (issuer := http_url(str(issuers[0]))):
        return None
    places = [place for path in _SERVER_METADATA for place in _inserted(issuer, path)]
    places.append(str(issuer).rstrip("/") + _SERVER_METADATA[1])
    server = await _first_found(access, places, "token_endpoint")
    if not (token_url := _safe_url(text_at(server, "token_endpoint"), agent_url)):
        return None
    # A server that names another's resource would be given a token that is good there.
    named = http_url(text_at(resource, "resource"))
    own = str(resource["resource"]) if named and named.origin() == url.origin() else None
    return _endpoint(token_url, as_list(resource.get("scopes_supported")), own)


def _endpoint(url: str, scopes: list[Any], resource: str | None = None) -> TokenEndpoint:
    scope = " ".join(dict.fromkeys(each for each in scopes if isinstance(each, str)))
    is_fit = 0 < len(scope) <= limits.URL_CHARS
    return TokenEndpoint(token_url=url, scope=scope if is_fit else None, resource=resource)


def _flow_of(scheme: Json) -> Json:
    """Swagger calls the flow "application". A2A 1.0 wraps a scheme in a key that names its type."""
    if scheme.get("flow") == "application":
        return scheme
    flows = as_dict(scheme.get("oauth2SecurityScheme", scheme)).get("flows")
    return as_dict(as_dict(flows).get("clientCredentials"))


def _scopes_required(root: Json, name: str) -> Iterator[Any]:
    paths = as_dict(root.get("paths")).values()
    operations = [operation for path in paths for operation in as_dict(path).values()]
    for holder in map(as_dict, (root, *operations, *as_list(root.get("skills")))):
        for option in as_list(holder.get("security") or holder.get("securityRequirements")):
            scopes = as_dict(as_dict(option).get("schemes", option)).get(name)
            yield from as_list(as_dict(scopes).get("list", scopes))


def _safe_url(written: str, agent_url: str | None) -> str | None:
    """The absolute URL, unless the secret would go in the clear for an agent that has TLS."""
    base = http_url(agent_url.rstrip("/") + "/") if agent_url else None
    url = http_url(written, base) if 0 < len(written) <= limits.URL_CHARS else None
    if not url or url.user or (base and (base.scheme, url.scheme) == ("https", "http")):
        return None
    return str(url)


def _inserted(url: URL, well_known: str) -> list[str]:
    """A well-known path goes before the URL's own, or else stands alone."""
    return [f"{url.origin()}{well_known}{path}" for path in (url.raw_path.rstrip("/"), "")]


async def _first_found(access: Access, urls: list[str], key: str) -> Json:
    for url in dict.fromkeys(urls):
        try:
            answer = await download(access, url, {})
        except OutboundError:
            break
        if len(answer.body) <= limits.MIB and text_at(found := as_dict(error_body(answer)), key):
            return found
    return {}
