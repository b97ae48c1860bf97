"""Access tokens by OAuth's client credentials grant (RFC 6749, section 4.4), cached and renewed."""

import asyncio
import math
import re
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from yarl import URL

from piecework_adapters.connectors.documents import as_dict
from piecework_adapters.connectors.http_responses import error_body
from piecework_adapters.connectors.origins import origin_of
from piecework_adapters.connectors.tool_lists import text_at
from piecework_adapters.net.outbound import Outbound, OutboundError, Response, Unreachable
from piecework_schemas import limits
from piecework_schemas.imports import OAuthClient

_SECONDS = 15
_ANSWER_BYTES = 64 * limits.KIB
_CACHED_CLIENTS = 10_000
#: For a token that states no lifetime. If it ends sooner, a 401 renews it.
_DEFAULT_LIFETIME_SECONDS = 3_600
#: A token is renewed this long before it expires, or after half of a shorter life.
_MARGIN_SECONDS = 60
_TOKEN = re.compile(r"[!-~]{1,16384}")
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")
_HEADERS = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}


@dataclass(frozen=True, repr=False)
class _Token:
    value: str
    renew_at: float


class TokenSource:
    """One client's current token. Calls that need a new one at the same time share one request."""

    def __init__(
        self, outbound: Outbound, now: Callable[[], float], client: OAuthClient, secret: str
    ) -> None:
        self._outbound = outbound
        self._now = now
        self._client = client
        self._secret = secret
        self._token: _Token | None = None
        self._fetching: asyncio.Task[_Token | str] | None = None
        #: Servers take the secret either by HTTP Basic or in the form, and seldom say which.
        self._uses_basic = True

    async def token(self) -> str:
        """Raises `Unreachable`, since without a token nothing is sent to the agent."""
        if self._token and self._now() < self._token.renew_at:
            return self._token.value
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        if isinstance(fetched := await asyncio.shield(self._fetching), str):
            raise Unreachable(f"No access token could be got for the agent. {fetched}")
        return fetched.value

    def forget(self, refused: str) -> None:
        """A call that was slow to be refused must not discard the token that replaced its own."""
        if self._token and self._token.value == refused:
            self._token = None

    async def _fetch(self) -> _Token | str:
        """A new token, or why there is none."""
        asked_at, uses_basic = self._now(), self._uses_basic
        try:
            response = await self._ask(uses_basic)
            if response.status in (400, 401, 403, 422):
                response = await self._ask(uses_basic := not uses_basic)
        except OutboundError as fault:
            return str(fault).replace("The endpoint", "The token endpoint")
        answer = _fields_of(response)
        if response.status >= 300 or not _TOKEN.fullmatch(value := text_at(answer, "access_token")):
            return _refusal(response.status, text_at(answer, "error"))
        seconds = _lifetime_seconds(answer)
        self._token = _Token(value, asked_at + max(seconds / 2, seconds - _MARGIN_SECONDS))
        self._uses_basic = uses_basic
        return self._token

    async def _ask(self, uses_basic: bool) -> Response:
        client, headers = self._client, dict(_HEADERS)
        form = {"grant_type": "client_credentials", "scope": client.scope}
        form |= {"audience": client.audience, "resource": client.resource}
        if uses_basic:
            pair = f"{quote(client.client_id, safe='')}:{quote(self._secret, safe='')}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        else:
            form |= {"client_id": client.client_id, "client_secret": self._secret}
        # A redirect would take the secret along in the form.
        return await self._outbound.without_redirects().request(
            "POST",
            client.token_url or "",
            headers=headers,
            body=urlencode({key: value for key, value in form.items() if value}).encode(),
            timeout_seconds=_SECONDS,
            max_bytes=_ANSWER_BYTES,
        )


def token_sources(
    outbound: Outbound, now: Callable[[], float] = time.monotonic
) -> Callable[[OAuthClient, str], TokenSource]:
    """Gives the same source for the same client and secret. Tokens are kept only in memory."""

    @lru_cache(maxsize=_CACHED_CLIENTS)
    def source_of(client: OAuthClient, secret: str) -> TokenSource:
        return TokenSource(outbound, now, client, secret)

    return source_of


class BearerAuth:
    """Authorizes the requests of one call to the agent's origin, and renews its token once.

    Only the request that got the 401 is sent again, so no work is repeated.
    """

    def __init__(self, source: TokenSource, url: str, on_token: Callable[[str], None]) -> None:
        self._source = source
        self._origin = origin_of(url)
        self._on_token = on_token
        self._has_renewed = False

    async def headers_for(self, url: URL) -> Mapping[str, str]:
        if origin_of(str(url)) != self._origin:
            return {}
        self._on_token(token := await self._source.token())
        return {"Authorization": f"Bearer {token}"}

    def renew(self, refused: Mapping[str, str]) -> bool:
        if self._has_renewed:
            return False
        self._has_renewed = True
        self._source.forget(refused["Authorization"].removeprefix("Bearer "))
        return True


def _fields_of(response: Response) -> dict[str, Any]:
    """Some servers answer with a form."""
    body = error_body(response)
    return dict(parse_qsl(body)) if isinstance(body, str) else as_dict(body)


def _lifetime_seconds(answer: dict[str, Any]) -> float:
    try:
        seconds = float(text_at(answer, "expires_in"))
    except ValueError:
        return _DEFAULT_LIFETIME_SECONDS
    return seconds if 0 < seconds < math.inf else _DEFAULT_LIFETIME_SECONDS


def _refusal(status: int, code: str) -> str:
    """The server's description may quote the secret, so only its code is told."""
    told = f" ({code})" if _ERROR_CODE.fullmatch(code) else ""
    return (
        f"The token endpoint answered HTTP {status}{told}, with no token. "
        "The seller must check the OAuth client."
    )
