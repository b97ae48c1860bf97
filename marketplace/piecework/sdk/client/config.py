"""The clients' configuration: the marketplace's URL, the API key, TLS and proxies."""

import os
import ssl
from functools import cache, partial
from importlib.util import find_spec
from typing import Any
from urllib.request import getproxies

import httpx

from piecework.sdk.client.pools import SmallPools
from piecework.sdk.client.saved_login import DEFAULT_URL, effective_login
from piecework_schemas.errors import InvalidRequest, Unauthenticated, quoted

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def http_options(url: str | None, api_key: str | None) -> dict[str, Any]:
    """The options for either kind of httpx client."""
    login = effective_login(os.environ, url, api_key)
    base_url = _parse(login.url)
    # A proxy named in the environment cannot reach this machine's loopback.
    trusts_environment = base_url.host not in LOOPBACK
    if trusts_environment:
        _require_usable_proxies()
    return {
        "base_url": base_url,
        "headers": _authorization(login.api_key.strip()),
        "trust_env": trusts_environment,
        "verify": tls_context(base_url.scheme == "https"),
        # Each task that is waited for keeps a connection, so a pool limit would queue callers.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=100),
    }


def async_http(
    url: str | None, api_key: str | None, transport: httpx.AsyncBaseTransport | None = None
) -> httpx.AsyncClient:
    options = http_options(url, api_key)
    # httpx ignores the environment's proxies once it is given a transport.
    if not (transport or (options["trust_env"] and getproxies())):
        pool = partial(httpx.AsyncHTTPTransport, options["verify"], limits=options["limits"])
        transport = SmallPools(pool)
    return httpx.AsyncClient(**options, transport=transport)


def is_unencrypted(url: str) -> bool:
    """Whether requests to this URL cross a network unencrypted."""
    parsed = _parse(url)
    return parsed.scheme == "http" and parsed.host not in LOOPBACK


@cache
def tls_context(is_needed: bool) -> ssl.SSLContext:
    """Loading the CA certificates takes about 40 ms, so it is done once, and only for HTTPS."""
    if not is_needed:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It trusts nobody.
    try:
        return httpx.create_ssl_context()
    except OSError as fault:
        raise InvalidRequest(
            f"The authorities' certificates cannot be read ({fault.strerror}). Check SSL_CERT_FILE."
        ) from None


def _require_usable_proxies() -> None:
    """Refuse an unusable proxy, since httpx sets up all of them even if it uses none."""
    proxies = getproxies()
    usable = ("http", "https", *(("socks5", "socks5h") if find_spec("socksio") else ()))
    for kind in () if proxies.get("no") == "*" else ("http", "https", "all"):
        scheme, slashes, _ = proxies.get(kind, "").partition("://")
        if slashes and scheme.lower() not in usable:
            raise InvalidRequest(
                f"{kind.upper()}_PROXY names a {quoted(scheme)} proxy, which cannot be used. "
                "Unset it, or for socks5 run: pip install 'httpx[socks]'"
            )


def _parse(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
        url.raw_host.decode().encode("idna")  # As the resolver will, which refuses "a..b".
        if url.path.rstrip("/").endswith("/v1"):
            raise InvalidRequest(f"{quoted(text)} ends in /v1, which is added. Leave it out.")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise InvalidRequest(
        f"{quoted(text)} is not an HTTP address. Give one like {DEFAULT_URL}, "
        "as an argument or in PIECEWORK_URL."
    )


def _authorization(key: str) -> dict[bytes, bytes]:
    if not key.isprintable():
        raise Unauthenticated("The API key has a line break or a control character in it.")
    return {b"Authorization": f"Bearer {key}".encode()} if key else {}
