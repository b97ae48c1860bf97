"""OAuth clients. One either registers (RFC 7591), or has the URL of its metadata as its id."""

import hmac
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus

import msgspec
from msgspec import Struct
from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import digest
from piecework.server.accounts.passwords import count_try
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.oauth import oauth_clients, oauth_grants
from piecework.server.oauth import redirects
from piecework_adapters.net.outbound import Outbound, OutboundError, Response
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted

_DOCUMENT_URL = re.compile(
    r"https://(?P<host>[A-Za-z0-9.-]+)(:\d{1,5})?(?!.*/\.\.?(/|\?|$))/[\w.~%!$&'()*+,;=:@/?-]+",
    re.ASCII,
)
_MAX_AGE = re.compile(r"max-age=(\d{1,9})")
_FETCH_SECONDS = 5
_LONGEST_CACHED_SECONDS = 86_400
#: An app may keep its id, and connect again long after its last grant has ended.
_APPROVED_LIFETIME = timedelta(days=365)


class InvalidRedirectUri(InvalidRequest):
    """RFC 7591 has an error code of its own for this."""


class Client(Struct, frozen=True):
    id: str
    #: The client's own claim, which nobody has checked.
    name: str
    redirect_uris: Sequence[str]
    secret_digest: bytes | None = None
    fresh_until: datetime | None = None

    @property
    def publisher(self) -> str | None:
        """The host that serves its metadata document."""
        found = _DOCUMENT_URL.fullmatch(self.id)
        return found["host"].lower() if found else None

    def has_secret(self, secret: str) -> bool:
        """A public client has none, and is accepted with any."""
        return not self.secret_digest or hmac.compare_digest(self.secret_digest, digest(secret))


class _Document(Struct):
    client_id: str
    redirect_uris: list[str]
    client_name: str | None = None
    token_endpoint_auth_method: str = "none"  # noqa: S105
    #: ChatGPT prefers to sign its requests, but lists `none` here as well.
    token_endpoint_auth_methods_supported: list[str] = []


@dataclass(frozen=True)
class Clients:
    database: Database
    outbound: Outbound
    clock: Clock
    #: Gives up the request's admission slot, before it waits for another party.
    release_slot: Callable[[], None]

    async def register(
        self, id: str, name: str | None, uris: Sequence[str], secret: str | None, address: str
    ) -> None:
        if refused := [uri for uri in uris if not redirects.destination(uri)]:
            raise InvalidRedirectUri(
                f"{quoted(refused[0])} cannot be a redirect URI. Use https, http on loopback or a "
                "scheme such as com.example.app, with no user's name or fragment."
            )
        client = Client(id, _shown(name), _bounded(uris), digest(secret) if secret else None)
        async with self.database.connection() as connection:
            await self._count(connection, address)
            await _store(connection, client, self.clock.now())

    async def stored(self, id: str) -> Client | None:
        """It fetches nothing, so a grant lives through an outage of its app's site."""
        if not (id.isascii() and id.isprintable() and len(id) <= limits.URL_CHARS):
            return None
        query = select(*oauth_clients.c[Client.__struct_fields__]).filter_by(id=id)
        async with self.database.connection() as connection:
            row = (await connection.execute(query)).first()
        return Client(*row) if row else None

    async def current(self, id: str, account_id: str) -> Client:
        """The client that an account is asked to connect, with its document up to date."""
        client = await self.stored(id)
        if client and not (client.fresh_until and client.fresh_until <= self.clock.now()):
            return client
        if len(id) > limits.URL_CHARS or not _DOCUMENT_URL.fullmatch(id):
            raise InvalidRequest(
                "This app is not registered here, or its registration has expired. "
                "Remove the connection in the app, and add it again."
            )
        async with self.database.connection() as connection:
            await self._count(connection, account_id)
        client = _described_by(id, await self._fetch(id), self.clock.now())
        async with self.database.connection() as connection:
            await _store(connection, client, self.clock.now())
        return client

    async def _fetch(self, url: str) -> Response:
        self.release_slot()
        try:
            return await self.outbound.without_redirects().request(
                "GET",
                url,
                headers={"Accept": "application/json"},
                body=None,
                timeout_seconds=_FETCH_SECONDS,
                max_bytes=limits.OAUTH_BYTES,
            )
        except OutboundError as fault:
            raise _unusable(str(fault)) from None

    async def _count(self, connection: AsyncConnection, sender: str) -> None:
        most = limits.OAUTH_CLIENTS_PER_SENDER
        await count_try(connection, f"oauth client by {sender}", most, self.clock.now())


async def note_approval(connection: AsyncConnection, id: str, now: datetime) -> None:
    approved = update(oauth_clients).values(is_approved=True, expires_at=now + _APPROVED_LIFETIME)
    if not (await connection.execute(approved.filter_by(id=id))).rowcount:
        raise InvalidRequest("This app's registration has expired. Connect again from the app.")


async def clear_expired(connection: AsyncConnection, now: datetime) -> None:
    has_grant = exists().where(oauth_grants.c.client_id == oauth_clients.c.id)
    await connection.execute(
        delete(oauth_clients).where(oauth_clients.c.expires_at <= now, ~has_grant)
    )


async def _store(connection: AsyncConnection, client: Client, now: datetime) -> None:
    """The oldest unused clients make room, so a flood of them cannot stop registration."""
    row, values = oauth_clients.c, msgspec.structs.asdict(client)
    expires_at = now + timedelta(days=limits.OAUTH_UNUSED_CLIENT_DAYS)
    new = insert(oauth_clients).values(**values, expires_at=expires_at)
    renewed = values | {"expires_at": func.greatest(row.expires_at, expires_at)}
    await connection.execute(new.on_conflict_do_update(index_elements=["id"], set_=renewed))
    unused = select(row.id).where(~row.is_approved).order_by(row.expires_at.desc())
    surplus = row.id.in_(unused.offset(limits.OAUTH_UNUSED_CLIENTS))
    await connection.execute(delete(oauth_clients).where(surplus, ~row.is_approved))


def _described_by(url: str, answer: Response, now: datetime) -> Client:
    document = _document_in(answer)
    if document.client_id != url:
        raise _unusable("Its client_id is not its own address.")
    methods = (document.token_endpoint_auth_method, *document.token_endpoint_auth_methods_supported)
    if "none" not in methods:
        raise _unusable('Its token_endpoint_auth_method must be "none".')
    # The document serves every authorization server, so a URI that is refused here is skipped.
    uris = _bounded([uri for uri in document.redirect_uris if redirects.destination(uri)])
    fresh_until = now + timedelta(seconds=_cached_seconds(answer))
    return Client(url, _shown(document.client_name), uris, fresh_until=fresh_until)


def _document_in(answer: Response) -> _Document:
    if answer.status != HTTPStatus.OK:
        raise _unusable(f"Its address answered {answer.status}.")
    try:
        return msgspec.json.decode(answer.body, type=_Document)
    except (ValueError, RecursionError):
        raise _unusable("It must be a JSON object with client_id and redirect_uris.") from None


def _cached_seconds(answer: Response) -> int:
    control = answer.headers.get("Cache-Control", "").lower()
    found = None if "no-store" in control or "no-cache" in control else _MAX_AGE.search(control)
    return min(int(found[1]), _LONGEST_CACHED_SECONDS) if found else 0


def _unusable(cause: str) -> InvalidRequest:
    return InvalidRequest(f"This app's metadata document cannot be used. {cause}")


def _bounded(uris: Sequence[str]) -> Sequence[str]:
    if not 0 < len(uris) <= limits.OAUTH_REDIRECT_URIS:
        raise InvalidRedirectUri(f"An app needs 1 to {limits.OAUTH_REDIRECT_URIS} redirect URIs.")
    return uris


def _shown(name: str | None) -> str:
    """A short name with no invisible characters, such as those that reverse the text around it."""
    visible = "".join(filter(str.isprintable, " ".join((name or "").split())))
    return visible[: limits.NAME_CHARS].strip() or "Unnamed app"
