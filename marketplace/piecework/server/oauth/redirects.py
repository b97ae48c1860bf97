"""Redirect URIs: which ones a client may register, and which ones match those."""

import re
from collections.abc import Iterable
from urllib.parse import urlencode

from piecework_schemas import limits

# These leave out what URL parsers disagree on, such as a user's name, a backslash or a host that
# is not ASCII. So the host on the consent page is the one that the browser goes to.
_PATH_AND_QUERY = r"(?P<rest>[/?][\w.~%!$&'()*+,;=:@/?-]*)?"
_HTTPS = re.compile(
    rf"https://(?P<place>[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(:\d{{1,5}})?{_PATH_AND_QUERY}", re.ASCII
)
_LOOPBACK = re.compile(
    rf"http://(?P<place>localhost|127\.0\.0\.1|\[::1\])(:\d{{1,5}})?{_PATH_AND_QUERY}", re.ASCII
)
#: An installed app's own scheme is a reversed domain name (RFC 8252), but editors use their names.
_APP_SCHEME = re.compile(
    rf"(?P<place>([a-z][a-z0-9-]*(\.[a-z0-9-]+)+|cursor|vscode|vscode-insiders|windsurf):)"
    rf"(?=/){_PATH_AND_QUERY}",
    re.ASCII,
)


def destination(uri: str) -> str | None:
    """The host, or an app's scheme, that the URI leads to. None if it is not allowed."""
    if len(uri) > limits.URL_CHARS:
        return None
    found = _HTTPS.fullmatch(uri) or _LOOPBACK.fullmatch(uri) or _APP_SCHEME.fullmatch(uri)
    return found["place"].lower() if found else None


def is_on_device(uri: str) -> bool:
    """Whether it leads to a program on the user's own device, which any program could be."""
    return not _HTTPS.fullmatch(uri) or destination(uri) in ("localhost", "127.0.0.1", "[::1]")


def is_loopback(uri: str) -> bool:
    return _LOOPBACK.fullmatch(uri) is not None


def is_registered(uri: str, registered: Iterable[str]) -> bool:
    """The match is exact, but for the port on loopback, which an app picks as it starts."""
    return _without_loopback_port(uri) in map(_without_loopback_port, registered)


def with_parameters(uri: str, **parameters: str | None) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"{uri}{'&' if '?' in uri else '?'}{urlencode(given)}"


def _without_loopback_port(uri: str) -> str:
    found = _LOOPBACK.fullmatch(uri)
    return f"http://{found['place']}{found['rest'] or '/'}" if found else uri
