"""Where an API is to be called."""

import re
from typing import Any

from yarl import URL

from piecework_adapters.foreign.locations import is_local
from piecework_adapters.foreign.loose import ALTERNATIVES, listed, table, text
from piecework_adapters.outbound import http_url
from piecework_schemas import limits

_VARIABLE = re.compile(r"\{([^{}]*)\}")
_BARE_HOST = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?(/|$)")


def address_of(servers: Any, source_url: str | None) -> str | None:
    """The first of the servers that can be reached from elsewhere, or else the first."""
    source = http_url(source_url or "")
    locations = (_filled(table(each)) for each in listed(servers)[:ALTERNATIVES])
    urls = [url for location in locations if (url := _absolute(location, source))]
    if not urls:
        return None
    url = next((url for url in urls if not is_local(url)), urls[0])
    if source and is_local(url):
        # A server that calls itself localhost is where its document came from.
        url = source.origin().with_path(url.raw_path, encoded=True)
    address = str(url.with_user(None).with_fragment(None)).rstrip("/")
    return address if len(address) <= limits.URL_CHARS else None


def _filled(server: dict[str, Any]) -> str | None:
    """None where a variable has no value."""
    variables = table(server.get("variables"))

    def value(match: re.Match[str]) -> str:
        variable = table(variables.get(match[1]))
        choices = [variable.get("default"), *listed(variable.get("enum"))[:1], match[0]]
        chosen = next(choice for choice in choices if choice is not None)
        return text(chosen[: limits.URL_CHARS] if isinstance(chosen, str) else chosen)

    filled = _VARIABLE.sub(value, text(server.get("url"))[: limits.URL_CHARS])
    return None if "{" in filled or len(filled) > limits.URL_CHARS else filled


def _absolute(location: str | None, source: URL | None) -> URL | None:
    if location is None:
        return None
    location = f"//{location}" if _BARE_HOST.match(location) else location or "/"
    if source:
        return http_url(location, source)
    return http_url(f"https:{location}" if location.startswith("//") else location)
