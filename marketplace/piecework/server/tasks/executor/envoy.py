"""Calls an agent in its own protocol, and lets none of its seller's secrets come back."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from piecework.server.imports.vault import Vault
from piecework.server.store.database import is_outage
from piecework.server.tasks.executor.errands import Errand
from piecework_adapters import hops
from piecework_adapters.foreign import kinds
from piecework_adapters.foreign.calls import Access, Attachment, Call, Files, wanted_by
from piecework_adapters.foreign.secrets import Secrets
from piecework_adapters.outbound import Outbound, OutboundError
from piecework_adapters.transports.hush import hushed
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, PieceworkError, TryLater
from piecework_schemas.imports import Kind
from piecework_schemas.manifests import Capability
from piecework_schemas.messages import INVALID_INPUT, Assignment, Failure, Result
from piecework_schemas.runtimes.a2a import A2aRuntime
from piecework_schemas.runtimes.foreign import ForeignRuntime

log = logging.getLogger(__name__)


class Envoy:
    def __init__(self, web: Outbound, vault: Vault) -> None:
        self._web = web
        self._vault = vault
        self._modules: dict[Kind, kinds.Calling] = {}

    async def prepare(
        self, runtime: ForeignRuntime, listing: str, errand: Errand
    ) -> Callable[[Assignment, Capability], Coroutine[None, None, bytes]]:
        """Does all that is not to be on the agent's clock. The call gives an encoded `Result`."""
        calling = await self._calling(kinds.kind_of(runtime))
        access = await self._access(runtime, listing, errand.hops)
        secrets = Secrets(access.credential, runtime.url)
        access = replace(access, files=_DiscreetFiles(errand.files, secrets))
        return partial(_call, partial(calling.call, runtime), access, secrets, errand.is_repeat)

    async def abandon(self, runtime: A2aRuntime, listing: str, continuation: str) -> None:
        """Tells the agent, if it can be told, that its question will get no reply."""
        await self._calling("a2a")
        from piecework_adapters.foreign.a2a.calling import abandon

        with suppress(PieceworkError), hushed():
            await abandon(runtime, await self._access(runtime, listing, 0), continuation)

    async def _access(self, runtime: ForeignRuntime, listing: str, passed: int) -> Access:
        with _outages():
            credential = await self._vault.credential_of(listing, runtime.url)
        headers = {hops.HEADER: str(passed + 1)}
        return Access(outbound=self._web, credential=credential, headers=headers)

    async def _calling(self, kind: Kind) -> kinds.Calling:
        """An SDK takes a second or more to load, for which other tasks must not wait."""
        if kind not in self._modules:
            self._modules[kind] = await asyncio.to_thread(kinds.calling, kind)
        return self._modules[kind]


class _DiscreetFiles:
    def __init__(self, files: Files, secrets: Secrets) -> None:
        self.given = files.given
        self.may_store = files.may_store
        self._files = files
        self._secrets = secrets

    async def read(self, file_id: str) -> Attachment:
        with _outages():
            return await self._files.read(file_id)

    async def store(self, attachment: Attachment) -> str:
        name, media_type = self._secrets.out_of([attachment.name, attachment.media_type])
        content = self._secrets.out_of_content(attachment.content)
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
    secrets: Secrets,
    is_repeat: bool,
    assignment: Assignment,
    capability: Capability,
) -> bytes:
    if traceparent := assignment.traceparent:
        access = replace(access, headers={**access.headers, "traceparent": traceparent})
    sent = Call(access, assignment, wanted_by(capability), is_repeat)
    try:
        with hushed():
            return _encoded(await call(sent), secrets)
    except InvalidInput as fault:
        return _encoded(Failure(INVALID_INPUT, fault.detail), secrets)
    except (TimeoutError, OutboundError, TryLater):
        raise
    except PieceworkError as fault:
        return _encoded(Failure(message=fault.detail), secrets)
    except Exception as fault:
        return wire.encode(_unexpected(fault, assignment))


def _encoded(result: Result, secrets: Secrets) -> bytes:
    if isinstance(result, Failure):
        code, message = map(secrets.out_of_error, (result.code, result.message))
        return wire.encode(replace(result, code=code, message=message))
    said = msgspec.to_builtins(result)
    for part in said.keys() & {"data", "question", "state", "remember"}:
        said[part] = secrets.out_of(said[part])
    if "question" in said:
        # Only now, since half of a secret would not have been recognised.
        said["question"] = said["question"][: limits.DESCRIPTION_CHARS]
    return wire.encode(said)


def _unexpected(fault: Exception, assignment: Assignment) -> Failure:
    """An exception's text may hold anything, so only its type and its place are logged."""
    kind, place = type(fault).__name__, traceback.extract_tb(fault.__traceback__)[-1]
    log.warning("%s met %s at %s:%s", assignment.attempt_id, kind, place.filename, place.lineno)
    return Failure("protocol_error", "The agent's answer could not be understood.")
