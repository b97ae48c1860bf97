"""The server's NATS connection: TLS, liveness checks, and the credentials issued to agents."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from piecework.sdk.agent.concurrency import race
from piecework.sdk.agent.nats_connection import (
    NATS_ERRORS,
    PreserveCancellation,
    abort,
    login_options,
    silence_of,
)
from piecework.sdk.agent.nats_websocket import is_websocket
from piecework.sdk.client.config import LOOPBACK
from piecework.server.bus import subjects
from piecework.server.bus.authority import Authority
from piecework.server.bus.client import BusClient, NoLoginRequired
from piecework.server.bus.subjects import Address
from piecework.server.clock import loop_seconds
from piecework.server.settings import Settings
from piecework_schemas.errors import Conflict, InvalidRequest, PieceworkError, TryLater
from piecework_schemas.messages import Credentials

_PING_SECONDS = 0.5
_SILENT_SECONDS = 3.0
#: Pings are counted rather than timed, so that a frozen process does not blame its node.
_MOST_UNANSWERED_PINGS = 12
#: How long agents may take to connect again once NATS is back.
_REJOIN_SECONDS = 10.0
log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_FLUSH_SECONDS = 2
_BUFFER_BYTES = 64 * 1024 * 1024
_HOW_TO_CONFINE = (
    "Run `piecework nats-config secrets`, start NATS with `--config secrets/nats.conf`, and set "
    "PIECEWORK_NATS_ACCOUNT_SEED to the text of secrets/account.seed."
)
_UNCONFINED = (
    "NATS lets in a client that has no credentials from this marketplace, and such a client could "
    "read customers' inputs. Start every node with the nats.conf that was written with "
    "PIECEWORK_NATS_ACCOUNT_SEED. If you have none: " + _HOW_TO_CONFINE
)


class LinkMonitor:
    """Detects NATS outages with a ping that the process keeps sending to itself.

    A node that is frozen, or whose machine is gone, closes no connection. Nor does a process notice
    that it was frozen itself. In both cases the agents seem late, through no fault of theirs.
    """

    def __init__(self) -> None:
        self._heard_at = self._lost_at = self._caught_up_at = loop_seconds()
        self._is_cut = False
        self._outages = 0
        self._unanswered = 0

    def outage_count(self) -> int | None:
        """The number of outages so far, or None during one. Compare two readings to detect one."""
        is_out = self._is_cut or loop_seconds() - self._heard_at > _SILENT_SECONDS
        return None if is_out else self._outages

    def seconds_held_up(self) -> float:
        """How long a result that arrives now may have been kept waiting by an outage."""
        now = loop_seconds()
        if self.outage_count() is None:
            return now - self._heard_at
        return now - self._lost_at if now < self._caught_up_at else 0

    def note_ping(self) -> bool:
        """Counts a ping that was sent. Returns False when too many have gone unanswered."""
        self._unanswered = (self._unanswered + 1) % _MOST_UNANSWERED_PINGS
        return bool(self._unanswered)

    def note_reply(self) -> None:
        now = loop_seconds()
        if self.outage_count() is None:
            self._outages += 1
            self._lost_at = self._heard_at
            self._caught_up_at = now + (_REJOIN_SECONDS if self._is_cut else _PING_SECONDS)
        self._heard_at, self._is_cut, self._unanswered = now, False, 0

    def note_cut(self) -> None:
        self._is_cut = True


class Bus:
    def __init__(self, settings: Settings, deployment_id: str) -> None:
        self.deployment_id = deployment_id
        self.client = BusClient()
        self._settings = settings
        self._authority = _authority(settings.nats_account_seed)
        self._tls = _tls_context(settings)
        #: The first error of each type in this outage, so that each is logged only once. Several
        #: types may alternate, four times a second.
        self._errors: dict[type[Exception], Exception] = {}
        self.link_monitor = LinkMonitor()
        self._pinging: asyncio.Task[None] | None = None

    async def connect(self, process_id: str) -> None:
        user = self._authority.issue_unlimited(process_id)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self.client.connect(
                    _split(self._settings.nats_url),
                    tls=self._tls,
                    error_cb=self._note_error,
                    disconnected_cb=self._note_lost,
                    reconnected_cb=self._note_back,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=0.25,  # type: ignore[arg-type]
                    flush_timeout=_FLUSH_SECONDS,
                    pending_size=_BUFFER_BYTES,
                    **login_options(user.jwt, user.seed),
                )
        except (TimeoutError, nats.errors.Error, ValueError) as error:
            raise _refusal([*self._errors.values()] or [error]) from None
        self._errors.clear()
        echo = subjects.signal(self.deployment_id, f"pulse.{process_id}")
        await self.client.subscribe(echo, cb=self._note_echo)
        self.link_monitor.note_reply()
        self._pinging = asyncio.create_task(self._watch_link(echo))

    async def publish(self, subject: str, body: bytes, reply: str = "") -> None:
        """Send at most once. Whatever must arrive is repeated, or read from the database."""
        try:
            with PreserveCancellation():
                await self.client.publish(subject, body, reply)
        except NATS_ERRORS as error:
            await self._note_error(error)

    def credentials(self, address: Address, *, is_local: bool = False) -> Credentials:
        """Short-lived credentials that reach one instance's subjects and nothing else."""
        settings, roll_call = self._settings, subjects.roll_call(self.deployment_id, address.key_id)
        user = self._authority.issue(
            address.instance_id,
            publish=[address.heartbeat, address.result("*", ">")],
            subscribe=[address.subject("to", "*"), roll_call],
            # NATS judges the expiry by the real time, whatever the platform's clock says.
            expires_at=datetime.now(UTC) + timedelta(seconds=settings.credentials_seconds),
        )
        return Credentials(
            instance=address.instance_id,
            urls=self._agents_urls(is_local),
            jwt=user.jwt,
            seed=user.seed,
            lifetime_seconds=settings.credentials_seconds,
            heartbeat_seconds=settings.heartbeat_seconds,
            work_subject=address.work,
            control_subject=address.control,
            roll_call_subject=roll_call,
            heartbeat_subject=address.heartbeat,
            ca_certificates=self._agents_authorities(),
        )

    async def close(self) -> None:
        if self._pinging:
            self._pinging.cancel()
            await asyncio.wait([self._pinging])
        with suppress(*NATS_ERRORS):
            async with asyncio.timeout(_FLUSH_SECONDS):
                if not self.client.is_closed:
                    await self.client.close()

    async def _watch_link(self, echo: str) -> None:
        await race(self._keep_pinging(echo), self._leave_silent_nodes())

    async def _keep_pinging(self, echo: str) -> None:
        while True:
            await asyncio.sleep(_PING_SECONDS)
            if not self.link_monitor.note_ping():
                self._abort()
            await self.publish(echo, b"")

    async def _leave_silent_nodes(self) -> None:
        """Sooner than for unanswered pings, which may only be behind other messages."""
        while True:
            await silence_of(self.client.parser)
            self._abort()

    def _abort(self) -> None:
        if self.client.is_connected:
            log.warning("NATS has stopped answering, so the server connects again")
            abort(self.client)

    def _agents_urls(self, is_local: bool) -> list[str]:
        """An agent on this machine needs no proxy to reach a NATS on its loopback."""
        urls = _split(self._settings.nats_public_url or self._settings.nats_url)
        own = urlsplit(self._settings.nats_url)
        if is_local and is_websocket(urls[0]) and own.hostname in LOOPBACK and not own.username:
            return _split(self._settings.nats_url)
        if not self._settings.nats_public_url and any(urlsplit(url).username for url in urls):
            raise TryLater(
                "This marketplace is not set up for agents on NATS. Its operator must take the "
                "login out of PIECEWORK_NATS_URL, or set PIECEWORK_NATS_PUBLIC_URL."
            )
        return urls

    def _agents_authorities(self) -> str | None:
        """The CA certificates for agents. A public URL uses TLS only if it says `tls://`."""
        public_url = self._settings.nats_public_url
        is_needed = self._settings.nats_ca_file and (not public_url or "tls://" in public_url)
        return _certificates_of(self._tls) if self._tls and is_needed else None

    async def _note_lost(self) -> None:
        self.link_monitor.note_cut()

    async def _note_back(self) -> None:
        """Forgets the errors, so that the next outage is logged even if its error is the same."""
        self._errors.clear()
        log.info("NATS is back")
        self.link_monitor.note_reply()

    async def _note_echo(self, _: Msg) -> None:
        self.link_monitor.note_reply()

    async def _note_error(self, error: Exception) -> None:
        if type(error) not in self._errors:
            log.warning("NATS: %r", error)
            self._errors[type(error)] = error


async def require_confined(settings: Settings) -> None:
    """Refuses a NATS on which agents would not be confined to their own subjects.

    Each node is tried once without the marketplace's credentials. One that is away now is checked
    when the server connects to it.
    """
    _authority(settings.nats_account_seed)
    context = _tls_context(settings)
    if any(
        await asyncio.gather(
            *(_accepts_anonymous(url, context) for url in _split(settings.nats_url))
        )
    ):
        raise Conflict(_UNCONFINED)


async def _accepts_anonymous(url: str, context: ssl.SSLContext | None) -> bool:
    async def ignore(_: Exception) -> None:
        pass

    client = Client()
    try:
        await client.connect(
            url,
            tls=context,
            error_cb=ignore,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
        )
    except (*NATS_ERRORS, ValueError):
        return False
    finally:
        with suppress(*NATS_ERRORS):
            async with asyncio.timeout(_FLUSH_SECONDS):
                await client.close()
    return True


def _refusal(errors: list[Exception]) -> PieceworkError:
    """Explains a failure to connect, using the error of the attempt that got furthest."""
    if any(isinstance(error, NoLoginRequired) for error in errors):
        return Conflict(_UNCONFINED)
    if any("authorization violation" in str(error).lower() for error in errors):
        return TryLater(
            "NATS did not let the server in: PIECEWORK_NATS_ACCOUNT_SEED is not NATS's. Set it to "
            "the text of the account.seed that was written with the nats.conf which NATS runs on."
        )
    if refused := [error for error in errors if not _is_unreachable(error)]:
        return TryLater(
            f"NATS did not let the server in ({refused[0]}). Check PIECEWORK_NATS_URL and, for "
            "TLS, PIECEWORK_NATS_CA_FILE and PIECEWORK_NATS_CERTIFICATE_FILE."
        )
    cause = getattr(errors[-1], "strerror", None) or "timed out"
    return TryLater(f"NATS cannot be reached ({cause}). Start it, or correct PIECEWORK_NATS_URL.")


def _is_unreachable(error: Exception) -> bool:
    return isinstance(error, ConnectionRefusedError | TimeoutError | socket.gaierror)


def _authority(seed: str | None) -> Authority:
    if not seed:
        raise InvalidRequest(
            "PIECEWORK_NATS_ACCOUNT_SEED is not set, and without it whoever reaches NATS could "
            f"read customers' inputs. {_HOW_TO_CONFINE}"
        )
    try:
        return Authority(seed)
    except ValueError as fault:
        raise InvalidRequest(f"PIECEWORK_NATS_ACCOUNT_SEED: {fault}") from None


def _split(urls: str) -> list[str]:
    return [url if "://" in url else f"nats://{url}" for url in urls.replace(" ", "").split(",")]


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    """For a private authority or client certificates.

    With None, a `tls://` address is verified against the system's authorities.
    """
    if not (settings.nats_ca_file or settings.nats_certificate_file or settings.nats_key_file):
        return None
    with _reading("PIECEWORK_NATS_CA_FILE", "a PEM file of certificates"):
        context = ssl.create_default_context(cafile=settings.nats_ca_file)
    if settings.nats_certificate_file or settings.nats_key_file:
        pair = "a PEM certificate, with its unencrypted key there or in PIECEWORK_NATS_KEY_FILE"
        with _reading("PIECEWORK_NATS_CERTIFICATE_FILE", pair):
            # Given no password, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(
                settings.nats_certificate_file or "", settings.nats_key_file, ""
            )
    return context


def _certificates_of(context: ssl.SSLContext) -> str | None:
    """The trusted certificates as PEM, without any private key that their file also holds."""
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))) or None


@contextmanager
def _reading(variable: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise InvalidRequest(f"{variable} must name {wanted} ({fault.strerror}).") from None
