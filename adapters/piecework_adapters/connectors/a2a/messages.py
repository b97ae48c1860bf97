"""Converts an assignment to an A2A message, and the agent's answer to a result."""

from collections.abc import Iterable, Sequence
from mimetypes import guess_type
from typing import Any

from msgspec import UNSET
from yarl import URL

from piecework_adapters.connectors import blame
from piecework_adapters.connectors.calls import Attachment, Call, Files
from piecework_adapters.connectors.http_responses import is_unexpected_html
from piecework_adapters.connectors.parts import DATA, FILE, FILES, TEXT, Parts, strings_in
from piecework_adapters.connectors.tool_lists import text_at
from piecework_adapters.gateways.a2a.data_parts import INEXACT, fits_data_part
from piecework_adapters.gateways.a2a.protocol import Artifact, Message, Part, Task
from piecework_adapters.llm.reasoning import without_reasoning
from piecework_adapters.net.outbound import OutboundError, http_url
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound, TooLarge
from piecework_schemas.messages import INVALID_INPUT, Assignment, Failure, Inquiry, Result, Success
from piecework_schemas.runtimes import A2aRuntime

_JSON = "application/json"
_ENDINGS = {
    "canceled": ("cancelled", "The agent cancelled its task."),
    "rejected": ("rejected", "The agent would not take the task."),
    "auth-required": ("auth_required", "The agent asks for a sign-in."),
}
#: How frameworks mark reasoning in metadata: by a flag, or as a type.
_THOUGHT_FLAGS = ("adk_thought", "kagent_thought", "thought", "is_thought", "isThought", "thinking")
_THOUGHT_TYPES = ("thinking", "thought", "reasoning")
_FAILED = ("task_failed", "The agent's task failed.")


async def message_for(call: Call, skill: str) -> Message:
    """A resent step has the same `messageId`, so that an agent can detect the repeat."""
    assignment = call.assignment
    message = Message(
        message_id=f"{assignment.step_id}-{len(assignment.replies)}",
        role="user",
        metadata={"skill": skill},
    )
    if assignment.replies and (continuation := assignment.replies[-1].continuation):
        message.task_id, message.context_id = ids_in(continuation)
        message.parts.extend(await _reply(assignment, call.access.files))
    else:
        message.context_id = text_at(assignment.state, "context_id")
        message.parts.extend(await _parts(assignment.input, call.access.files))
        message.parts.extend(Part(text=r.message) for r in assignment.replies if r.message)
    if not message.parts:
        message.parts.append(_data({}))
    return message


def _continuation_of(task_id: str, context_id: str) -> str:
    return wire.encode((task_id, context_id)).decode()


def ids_in(continuation: str) -> tuple[str, str]:
    return wire.load(continuation.encode(), tuple[str, str])


def said_in(holder: Message | Artifact) -> list[Part]:
    """Its parts, less those that are marked as the agent's reasoning."""
    return [] if _is_thought(holder) else [part for part in holder.parts if not _is_thought(part)]


def _is_thought(marked: Message | Artifact | Part) -> bool:
    if not (marks := marked.metadata):
        return False
    is_flagged = any(marks.get(key) is True for key in _THOUGHT_FLAGS)
    return is_flagged or any(marks.get(key) in _THOUGHT_TYPES for key in ("type", "kind"))


def _read_parts(groups: Iterable[Sequence[Part]]) -> Parts:
    """Reads A2A parts, leaving out linked files. The pieces of a streamed artifact are joined."""
    parts = Parts()
    for group in groups:
        if text := without_reasoning("".join(part.text or "" for part in group)):
            parts.texts.append(text)
        for part in group:
            if part.data is not UNSET:
                parts.data.append(_with_integers(part.data))
            elif part.raw is not None:
                _add_file(parts, part)
    return parts


def _add_file(parts: Parts, part: Part) -> None:
    if theirs := text_at(part.metadata, "id"):
        parts.places[theirs] = len(parts.files)
    parts.files.append(Attachment(part.filename or "file", part.media_type, part.raw or b""))


async def _reply(assignment: Assignment, files: Files) -> list[Part]:
    """The parts of a customer's reply. If it gave fields, the whole updated input is sent again."""
    reply = assignment.replies[-1]
    input = dict(assignment.input) if reply.input else {}
    return await _parts(input | ({TEXT: reply.message} if reply.message else {}), files)


async def _parts(input: dict[str, Any], files: Files) -> list[Part]:
    given = set(files.given)
    fields = {key: value for key, value in input.items() if not _is_files(value, given)}
    text, whole = fields.pop(TEXT, None), fields.pop(DATA, None)
    fields = {key: value for key, value in fields.items() if key not in (FILE, FILES)}
    parts = [] if text is None else [Part(text=text if isinstance(text, str) else _json(text))]
    parts += [_data(value) for value in (whole, fields or None) if value is not None]
    return parts + [await _file(id, files) for id in strings_in(input) if id in given]


def _is_files(value: Any, given: set[str]) -> bool:
    each = value if isinstance(value, list) and value else [value]
    return all(isinstance(id, str) and id in given for id in each)


async def _file(file_id: str, files: Files) -> Part:
    file = await files.read(file_id)
    return Part(
        raw=file.content, filename=file.name, media_type=file.media_type, metadata={"id": file_id}
    )


def _data(value: Any) -> Part:
    if fits_data_part(value):
        return Part(data=value, media_type=_JSON)
    return Part(text=_json(value), media_type=_JSON)


def _json(value: Any) -> str:
    return wire.encode(value).decode()


def _with_integers(value: Any) -> Any:
    """Protobuf turns 42 into 42.0, so this restores integers that cannot have lost digits."""
    match value:
        case dict():
            return {key: _with_integers(each) for key, each in value.items()}
        case list():
            return [_with_integers(each) for each in value]
        case float() if value.is_integer() and abs(value) < INEXACT:
            return int(value)
    return value


class AnswerReader:
    """Turns an agent's message or task into a success, a question or a failure."""

    def __init__(self, runtime: A2aRuntime, call: Call) -> None:
        self._runtime = runtime
        self._call = call

    async def of_message(self, message: Message) -> Result:
        return await self._success([said_in(message)], [], message.context_id)

    async def of_task(self, task: Task) -> Result:
        state = task.status.state
        if state == "completed":
            if artifacts := [parts for parts in map(said_in, task.artifacts) if parts]:
                return await self._success(artifacts, said_in(task.status.message), task.context_id)
            return await self._success([_latest_parts(task)], [], task.context_id)
        if state == "input-required":
            asked = _read_parts([_latest_parts(task)]).text.strip()
            continuation = _continuation_of(task.id, task.context_id)
            return Inquiry(asked or "The agent needs more input.", continuation=continuation)
        return self._failure(task)

    def _failure(self, task: Task) -> Failure:
        state, assignment = task.status.state, self._call.assignment
        code, otherwise = _ENDINGS.get(state, _FAILED)
        said = _read_parts([said_in(task.status.message)]).text
        is_sellers = blame.cause_of(said, assignment.input) in ("credential", "account")
        if state == "rejected" and not (assignment.replies or is_sellers):
            return Failure(INVALID_INPUT, said.removeprefix(f"{INVALID_INPUT}: ") or otherwise)
        said = said.removeprefix(f"{code}: ") or otherwise
        # After a reply the work has begun, so it cannot be said that nothing was done.
        return blame.failure(said, None if assignment.replies else assignment.input, code)

    async def _success(
        self, groups: list[list[Part]], closing: list[Part], context_id: str
    ) -> Success:
        """`closing` is the message that came with the artifacts."""
        call, remark = self._call, _read_parts([closing]).texts
        groups = [*groups, [part for part in closing if part.text is None]]
        links = [part for group in groups for part in group if part.url]
        if call.access.files.may_store:
            await self._fetch([part for part in links if http_url(part.url or "")])
        parts = _read_parts(groups)
        parts.remarks += [text for text in remark if text not in parts.texts]
        is_data_alone = parts.data and not parts.texts
        unfetched = [part.url for part in links if part.url]
        (parts.remarks if is_data_alone else parts.texts).extend(unfetched)
        data = await parts.result(call.wanted, call.access.files)
        goes_on = call.assignment.conversation and context_id
        return Success(data, state={"context_id": context_id} if goes_on else UNSET)

    async def _fetch(self, links: list[Part]) -> None:
        """Downloads linked files, and replaces each part's URL with the content."""
        if len(links) > limits.FILES_PER_STEP:
            raise TooLarge(f"The agent gave more than {limits.FILES_PER_STEP} files.")
        room_bytes = limits.ATTACHMENT_BYTES
        for part in links:
            try:
                await self._download(part, room_bytes)
            except OutboundError as fault:
                raise NotFound(f"A file of the agent's could not be fetched. {fault}") from None
            room_bytes -= len(part.raw or b"")

    async def _download(self, part: Part, max_bytes: int) -> None:
        access = self._call.access
        access.outbound.check_url(address := part.url or "")
        url = URL(address)
        is_its_own = url.origin() == URL(self._runtime.url or "").origin()
        answer = await access.outbound.request(
            "GET",
            address,
            headers=access.keyed_headers(self._runtime.key_header) if is_its_own else {},
            body=None,
            timeout_seconds=self._call.assignment.timeout_seconds,
            max_bytes=max_bytes,
        )
        if not 200 <= answer.status < 300:
            raise NotFound(f"A file of the agent's could not be fetched: HTTP {answer.status}.")
        if is_unexpected_html(
            answer, part.media_type or guess_type(part.filename or url.name)[0] or ""
        ):
            raise NotFound("A file of the agent's could not be fetched: a web page came instead.")
        part.filename = part.filename or url.name
        part.media_type = part.media_type or answer.headers.get("Content-Type", "")
        part.url, part.raw = None, answer.body


def _latest_parts(task: Task) -> list[Part]:
    """The parts of the agent's status message, or else of its latest message in the history."""
    earlier = said_in(task.latest) if task.latest and task.latest.role == "agent" else []
    return said_in(task.status.message) or earlier
