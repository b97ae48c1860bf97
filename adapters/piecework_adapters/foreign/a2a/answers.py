"""What an A2A agent's answer comes to: a result, a question or a failure."""

from collections.abc import Sequence
from mimetypes import guess_type

from a2a.types import Message, Part, Role, Task, TaskState
from msgspec import UNSET
from yarl import URL

from piecework_adapters.foreign.a2a.messages import continuation_of, read_parts
from piecework_adapters.foreign.calls import Call
from piecework_adapters.foreign.http_answers import is_stray_page
from piecework_adapters.outbound import OutboundError
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, TooLarge
from piecework_schemas.messages import INVALID_INPUT, Failure, Inquiry, Result, Success
from piecework_schemas.runtimes.a2a import A2aRuntime

_ENDINGS = {
    TaskState.TASK_STATE_CANCELED: ("cancelled", "The agent cancelled its task."),
    TaskState.TASK_STATE_REJECTED: ("rejected", "The agent would not take the task."),
    TaskState.TASK_STATE_AUTH_REQUIRED: ("auth_required", "The agent asks for a sign-in."),
}
_FAILED = ("task_failed", "The agent's task failed.")


class Answers:
    def __init__(self, runtime: A2aRuntime, call: Call) -> None:
        self._runtime = runtime
        self._call = call

    async def of_message(self, message: Message) -> Result:
        return await self._success([message.parts], message.context_id)

    async def of_task(self, task: Task) -> Result:
        state = task.status.state
        if state == TaskState.TASK_STATE_COMPLETED:
            artifacts = [artifact.parts for artifact in task.artifacts if artifact.parts]
            return await self._success(artifacts or [_last_words(task)], task.context_id)
        if state == TaskState.TASK_STATE_INPUT_REQUIRED:
            asked = read_parts([_last_words(task)]).text.strip()
            continuation = continuation_of(task.id, task.context_id)
            return Inquiry(asked or "The agent needs more input.", continuation=continuation)
        code, otherwise = _ENDINGS.get(state, _FAILED)
        if state == TaskState.TASK_STATE_REJECTED and not self._call.assignment.replies:
            code = INVALID_INPUT
        said = read_parts([task.status.message.parts]).text.removeprefix(f"{code}: ")
        return Failure(code, said or otherwise)

    async def _success(self, groups: Sequence[Sequence[Part]], context_id: str) -> Success:
        call = self._call
        links = [part for group in groups for part in group if part.HasField("url")]
        if call.access.files.may_store:
            await self._fetch(links)
        parts = read_parts(groups)
        parts.texts += [part.url for part in links if part.HasField("url") and not parts.data]
        data = await parts.result(call.wanted, call.access.files)
        goes_on = call.assignment.conversation and context_id
        return Success(data, state={"context_id": context_id} if goes_on else UNSET)

    async def _fetch(self, links: list[Part]) -> None:
        """Puts each file's content in place of its address."""
        if len(links) > limits.FILES_PER_STEP:
            raise TooLarge(f"The agent gave more than {limits.FILES_PER_STEP} files.")
        room_bytes = limits.ATTACHMENT_BYTES
        for part in links:
            try:
                await self._download(part, room_bytes)
            except OutboundError as fault:
                raise NotFound(f"A file of the agent's could not be fetched. {fault}") from None
            room_bytes -= len(part.raw)

    async def _download(self, part: Part, max_bytes: int) -> None:
        access = self._call.access
        access.outbound.check_url(part.url)
        url = URL(part.url)
        is_its_own = url.origin() == URL(self._runtime.url or "").origin()
        answer = await access.outbound.request(
            "GET",
            part.url,
            headers=access.keyed_headers(self._runtime.key_header) if is_its_own else {},
            body=None,
            timeout_seconds=self._call.assignment.timeout_seconds,
            max_bytes=max_bytes,
        )
        if not 200 <= answer.status < 300:
            raise NotFound(f"A file of the agent's could not be fetched: HTTP {answer.status}.")
        if is_stray_page(answer, part.media_type or guess_type(part.filename or url.name)[0] or ""):
            raise NotFound("A file of the agent's could not be fetched: a web page came instead.")
        part.filename = part.filename or url.name
        part.media_type = part.media_type or answer.headers.get("Content-Type", "")
        part.raw = answer.body


def _last_words(task: Task) -> Sequence[Part]:
    """What the agent has said since it was last spoken to."""
    if task.status.message.parts:
        return task.status.message.parts
    is_its_turn = task.history and task.history[-1].role == Role.ROLE_AGENT
    return task.history[-1].parts if is_its_turn else ()
