"""The protected resources (RFC 8707). A resource is a path of this site, with all below it."""

import re
from urllib.parse import urlsplit

#: The only scope that an app can have.
SCOPE = "buy"
WHOLE_SITE = "/"
METADATA_PATH = "/.well-known/oauth-protected-resource"
_RESOURCE = re.compile(r"/(mcp|v1|openai(/v1)?|a2a(/[\w.-]{1,64}/[\w.-]{1,64})?)(?=/|$)", re.ASCII)


def resource_at(path: str) -> str | None:
    """The narrowest resource that holds this path."""
    found = _RESOURCE.match(path)
    return found[0] if found else None


def is_resource(path: str) -> bool:
    return path in (WHOLE_SITE, resource_at(path))


def resource_named(url: str, origin: str) -> str | None:
    """The resource that a `resource` parameter names. A query, as in /mcp?agent=X, is ignored."""
    try:
        parts = urlsplit(url)
        is_here = not parts.fragment and _authority(url) == _authority(origin)
    except ValueError:
        return None
    path = parts.path.rstrip("/") or WHOLE_SITE
    return path if is_here and is_resource(path) else None


def covers(resource: str, path: str) -> bool:
    return resource == WHOLE_SITE or f"{path}/".startswith(f"{resource}/")


def _authority(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
