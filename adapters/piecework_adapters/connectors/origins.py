"""URL origins (scheme, host and port), to which credentials are tied."""

import re

from yarl import URL

from piecework_schemas.errors import InvalidRequest

_KEY_PARAMETER = re.compile(r"(key|token|secret|password|auth|sig|signature)=", re.IGNORECASE)


def origin_of(url: str) -> str:
    """The normalized scheme, host and port, parsed as the SSRF guard parses them."""
    try:
        parsed = URL(url)
        return f"{parsed.scheme}://{parsed.host_port_subcomponent}"
    except ValueError:
        raise InvalidRequest("An address is not a well-formed http:// or https:// one.") from None


def require_no_password(key: str, url: str | None) -> None:
    """Refuses user info in a URL, which is stored and shown as an address, not as a credential."""
    if url and "@" in url.partition("//")[2].partition("/")[0].partition("?")[0]:
        raise InvalidRequest(f"{key} holds a user's name or password. Give it as the credential.")


def has_key_in_query(url: str | None) -> bool:
    """Some services take their key as a part of the address."""
    return _KEY_PARAMETER.search((url or "").partition("?")[2]) is not None
