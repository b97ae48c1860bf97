"""Calls an imported agent through its connector, and redacts secrets from the answer."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from piecework.server.catalog.credentials import CredentialVault
from piecework.server.catalog.versions import Version
from piecework.server.db.database import is_outage
from piecework.server.engine.dispatch.delivery import DeliveryOptions
from piecework_adapters.connectors import blame, kinds
from piecework_adapters.connectors.calls import (
    Access,
    Attachment,
    Call,
    Files,
    streamed_part,
    wanted_parts,
)
from piecework_adapters.connectors.mcp.sessions import SessionPool, SessionScope
from piecework_adapters.connectors.oauth import BearerAuth, token_sources
from piecework_adapters.connectors.redaction import CredentialRedactor, StreamRedactor
from piecework_adapters.net import hops
from piecework_adapters.net.outbound import Outbound, OutboundError
from piecework_metering.rating import Usage, rate
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, PieceworkError, TryLater
from piecework_schemas.imports import Kind, Secret
from piecework_schemas.manifests import Capability
from piecework_schemas.messages import (
    INVALID_INPUT,
    Assignment,
    Delta,
    Failure,
    Progress,
    Result,
    Retraction,
)
from piecework_schemas.money import Money
from piecework_schemas.runtimes import A2aRuntime, ForeignRuntime, McpRuntime

log = logging.getLogger(__name__)


class ConnectorClient:
    def __init__(self, web: Outbound, vault: CredentialVault) -> None:
        self._outbound = web
        self._vault = vault
        self._token_source = token_sources(web)
        self._sessions = SessionPool()
        self._modules: dict[Kind, kinds.Calling] = {}

    async def prepare(
        self, runtime: ForeignRuntime, version: Version, options: DeliveryOptions
    ) -> Callable[[Assignment, Capability], Coroutine[None, None, bytes]]:
        """Do the set-up that must not be billed to the agent.

        The call returns an encoded `Result`.
        """
        calling = await self._calling(kinds.kind_of(runtime))
        secret = await self._secret_of(version.listing.name, runtime)
        access, secrets = self._access(runtime, secret, options.hops)
        if isinstance(runtime, McpRuntime):
            server = version.id, wire.encode(secret)
            sessions = SessionScope(self._sessions, server, _conversation_of(options))
            access = replace(access, sessions=sessions)
        access = replace(access, files=_RedactingFiles(options.files, secrets))
        return partial(_call, partial(calling.call, runtime), access, secrets, options)

    async def abandon(self, runtime: A2aRuntime, listing: str, continuation: str) -> None:
        """Tell the agent, if it can be reached, that its question will get no reply."""
        await self._calling("a2a")
        from piecework_adapters.connectors.a2a.calling import abandon

        with suppress(PieceworkError):
            access, _ = self._access(runtime, await self._secret_of(listing, runtime), 0)
            await abandon(runtime, access, continuation)

    async def _secret_of(self, listing: str, runtime: ForeignRuntime) -> Secret | None:
        with _outages():
            return await self._vault.secret_of(listing, runtime.url)

    def _access(
        self, runtime: ForeignRuntime, secret: Secret | None, hops_so_far: int
    ) -> tuple[Access, CredentialRedactor]:
        key, outbound = secret.credential if secret else None, self._outbound
        secrets = CredentialRedactor(key, runtime.url)
        if secret and secret.oauth:
            source = self._token_source(secret.oauth, secret.credential)
            auth = BearerAuth(source, runtime.url or "", secrets.add)
            key, outbound = None, outbound.authorized_by(auth)
        headers = {hops.HEADER: str(hops_so_far + 1)}
        return Access(outbound=outbound, credential=key, headers=headers), secrets

    async def _calling(self, kind: Kind) -> kinds.Calling:
        """An SDK takes a second or more to import, so this is done in a thread."""
        if kind not in self._modules:
            self._modules[kind] = await asyncio.to_thread(kinds.calling, kind)
        return self._modules[kind]


def _conversation_of(options: DeliveryOptions) -> Hashable | None:
    """Only a conversation asks for a state. A probe or a hire is made for somebody else."""
    if not (order := options.order) or order.probe_for or order.parent:
        return None
    return (order.account_id, name) if (name := order.request.conversation) else None


class _RedactingFiles:
    def __init__(self, files: Files, secrets: CredentialRedactor) -> None:
        self.given = files.given
        self.may_store = files.may_store
        self._files = files
        self._secrets = secrets

    async def read(self, file_id: str) -> Attachment:
        with _outages():
            return await self._files.read(file_id)

    async def store(self, attachment: Attachment) -> str:
        name, media_type = self._secrets.redact([attachment.name, attachment.media_type])
        content = self._secrets.redact_bytes(attachment.content)
        with _outages():
            return await self._files.store(Attachment(name, media_type, content))


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise TryLater("The marketplace could not reach its database.") from None
        raise


async def _call(
    call: Callable[[Call], Awaitable[Result]],
    access: Access,
    secrets: CredentialRedactor,
    options: DeliveryOptions,
    assignment: Assignment,
    capability: Capability,
) -> bytes:
    if traceparent := assignment.traceparent:
        access = replace(access, headers={**access.headers, "traceparent": traceparent})
    report = partial(_report, StreamRedactor(secrets), options)
    parts = wanted_parts(capability)
    ceiling, streams = _ceiling(assignment, capability, options.share), streamed_part(capability)
    sent = Call(access, assignment, parts, options.is_repeat, streams, report, ceiling)
    try:
        return _encoded(_in_customers_names(await call(sent), capability), secrets)
    except InvalidInput as fault:
        return _encoded(Failure(INVALID_INPUT, fault.detail), secrets)
    except (TimeoutError, OutboundError, TryLater):
        raise
    except PieceworkError as fault:
        return _encoded(Failure(message=fault.detail), secrets)
    except Exception as fault:
        return wire.encode(_unexpected(fault, assignment))


def _in_customers_names(result: Result, capability: Capability) -> Result:
    if isinstance(result, Failure) and result.code == INVALID_INPUT:
        return replace(result, message=blame.with_field_names(result.message, capability))
    return result


def _ceiling(assignment: Assignment, capability: Capability, share: int) -> Money:
    allowance = Usage(round(assignment.timeout_seconds * 1000), meters=assignment.max_meters)
    most = rate(capability.price, allowance).total
    return Money(min(most, share or most))


def _report(
    secrets: StreamRedactor, options: DeliveryOptions, update: Progress | Delta | Retraction
) -> None:
    if isinstance(update, Delta):
        update = replace(update, text=secrets.piece(update.text))
    elif isinstance(update, Progress):
        update = Progress(secrets.line(update.message))
    options.report(update)


def _encoded(result: Result, secrets: CredentialRedactor) -> bytes:
    if isinstance(result, Failure):
        code, message = map(secrets.redact_error, (result.code, result.message))
        return wire.encode(replace(result, code=code, message=message))
    plain = msgspec.to_builtins(result)
    for part in plain.keys() & {"data", "question", "state", "remember"}:
        plain[part] = secrets.redact(plain[part])
    if "question" in plain:
        # Truncate only after redaction, because part of a secret would not be recognised.
        plain["question"] = plain["question"][: limits.DESCRIPTION_CHARS]
    return wire.encode(plain)


def _unexpected(fault: Exception, assignment: Assignment) -> Failure:
    """An exception's text may contain secrets, so only its type and location are logged."""
    kind, place = type(fault).__name__, traceback.extract_tb(fault.__traceback__)[-1]
    log.warning("%s met %s at %s:%s", assignment.attempt_id, kind, place.filename, place.lineno)
    return Failure("protocol_error", "The agent's answer could not be understood.")
