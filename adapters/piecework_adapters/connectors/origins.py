"""The part of an address that a credential is tied to."""

import re

from yarl import URL

from piecework_schemas.errors import InvalidRequest

_KEY_PARAMETER = re.compile(r"(key|token|secret|password|auth|sig|signature)=", re.IGNORECASE)


def origin_of(url: str) -> str:
    """Its scheme, host and port in one spelling, as the guard reads them."""
    try:
        parsed = URL(url)
        return f"{parsed.scheme}://{parsed.host_port_subcomponent}"
    except ValueError:
        raise InvalidRequest("An address is not a well-formed http:// or https:// one.") from None


def require_no_password(key: str, url: str | None) -> None:
    """An address is stored as it is, whereas a credential is encrypted."""
    if url and "@" in url.partition("//")[2].partition("/")[0].partition("?")[0]:
        raise InvalidRequest(f"{key} holds a user's name or password. Give it as the credential.")


def has_key_in_query(url: str | None) -> bool:
    """Some services take their key as a part of the address."""
    return _KEY_PARAMETER.search((url or "").partition("?")[2]) is not None
