"""The arguments of a call to an imported agent, and the files that go with it."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Protocol

from msgspec import Struct

from piecework_adapters.connectors.mcp.sessions import SessionScope
from piecework_adapters.net.outbound import Outbound
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, InvalidInput, NotFound, quoted
from piecework_schemas.manifests import Capability, path_of
from piecework_schemas.messages import Assignment, Delta, Progress, Retraction
from piecework_schemas.money import ZERO, Money

#: The cancellation message that means another process will send the step again.
HANDED_OVER = "handed over"
#: The mapping path of an A2A or MCP answer's text.
TEXT = "$text"
#: An output of that path under one of these names stands for the whole answer.
CATCH_ALL_NAMES = ("text", "reply", "result_text")
#: Among the parts that are wanted, this says that a capability has such an output.
WHOLE = "$whole"
_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]{1,127}/[\w!#$&^.+-]{1,127}", re.ASCII)


class Attachment(Struct, frozen=True):
    name: str
    media_type: str
    content: bytes


class Files(Protocol):
    """The files of one step. A `PieceworkError` from here fails the attempt with its detail."""

    @property
    def given(self) -> Collection[str]:
        """The ids that the input's file fields hold."""

    @property
    def may_store(self) -> bool:
        """Whether the capability has a file among its outputs."""

    async def read(self, file_id: str) -> Attachment: ...

    async def store(self, attachment: Attachment) -> str:
        """Returns the id to put in an output field. An invalid name or media type is sanitized."""


class _NoFiles:
    given = ()
    may_store = False

    async def read(self, file_id: str) -> Attachment:
        raise NotFound(f"This step was given no file {quoted(file_id)}.")

    async def store(self, attachment: Attachment) -> str:
        raise Forbidden("This capability gives no file, so it may store none.")


NO_FILES: Files = _NoFiles()


class Access(Struct, frozen=True, kw_only=True):
    """The HTTP client, credential, headers and files with which an agent is called."""

    outbound: Outbound
    #: The seller's secret, which must reach no answer, log or trace.
    credential: str | None = None
    #: To be sent with every request.
    headers: Mapping[str, str] = {}
    files: Files = NO_FILES
    #: The MCP sessions that a call may reuse. With None, it has one of its own.
    sessions: SessionScope | None = None

    def keyed_headers(self, key_header: str | None = None) -> dict[str, str]:
        """`headers` plus the credential.

        The credential is sent as a bearer token, unless it begins with a scheme or `key_header` is
        given.
        """
        if not (key := self.credential):
            return {**self.headers}
        is_whole = key_header or key.lower().startswith(("bearer ", "basic "))
        return {**self.headers, key_header or "Authorization": key if is_whole else f"Bearer {key}"}

    def __repr__(self) -> str:
        return "Access(...)"


class Call(Struct, frozen=True):
    """One call. The assignment's `input` is already in the agent's own field names."""

    access: Access
    assignment: Assignment
    #: The keys of a result's `data` that the capability's mapping reads.
    wanted: frozenset[str] = frozenset()
    #: An earlier attempt may have begun the work, which must not be begun a second time.
    is_repeat: bool = False
    #: The key of a result's `data` whose text is to be streamed, if any is.
    streams: str | None = None
    #: Takes the agent's progress and pieces as they come.
    report: Callable[[Progress | Delta | Retraction], None] = lambda _: None
    #: The most that the customer can be charged for this attempt.
    ceiling: Money = ZERO


def streamed_part(capability: Capability) -> str | None:
    path = path_of(capability.streams, capability.mapping) if capability.streams else ()
    return str(path[0]) if len(path) == 1 else None


def wanted_parts(capability: Capability) -> frozenset[str]:
    parts = {name: str(path_of(name, capability.mapping)[0]) for name in capability.all_outputs}
    is_catch_all = any(parts.get(name) == TEXT for name in CATCH_ALL_NAMES)
    return frozenset([*parts.values(), *([WHOLE] if is_catch_all else [])])


def require_small(size_bytes: int) -> None:
    if size_bytes > limits.ATTACHMENT_BYTES:
        raise InvalidInput(
            f"This agent can be sent {limits.ATTACHMENT_BYTES:,} bytes of files at most."
        )


def sanitized(attachment: Attachment) -> Attachment:
    """The attachment with a valid file name and media type, whatever the agent sent."""
    last = re.split(r"[/\\]", attachment.name)[-1]
    name = "".join(filter(str.isprintable, last))[-limits.FILE_NAME_CHARS :]
    media_type = _MEDIA_TYPE.match(attachment.media_type.strip())
    return Attachment(
        name if name.strip(". ") else "file",
        media_type[0] if media_type else "application/octet-stream",
        attachment.content,
    )
