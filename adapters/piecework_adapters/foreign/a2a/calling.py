"""Fetches an A2A agent's card, and gives it work."""

import asyncio
from contextlib import suppress
from typing import Any

from a2a.types import TaskState
from a2a.utils import errors
from msgspec.structs import replace

from piecework_adapters.foreign import statuses
from piecework_adapters.foreign.a2a.answers import Answers
from piecework_adapters.foreign.a2a.interfaces import WELL_KNOWN, base_of
from piecework_adapters.foreign.a2a.line import PARTING_SECONDS, Line
from piecework_adapters.foreign.a2a.messages import ids_in, message_for
from piecework_adapters.foreign.a2a.reading import is_card
from piecework_adapters.foreign.agents import Origin
from piecework_adapters.foreign.calls import HANDED_OVER, Access, Call
from piecework_adapters.foreign.downloads import document_in, download
from piecework_adapters.outbound import Broken, Unreachable
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import INVALID_INPUT, Failure, Result
from piecework_schemas.runtimes.a2a import A2aRuntime

_BAD_INPUT = (errors.InvalidParamsError, errors.ContentTypeNotSupportedError)
_NOT_BEGUN = (errors.InvalidRequestError, errors.VersionNotSupportedError, *_BAD_INPUT)
_NOT_A2A = Failure("protocol_error", "The agent's answer is not in A2A's format.")


async def describe(access: Access, origin: Origin) -> Any:
    """A card that is a file somewhere gets the credential only where the agent is there too."""
    source_url = origin.source_url or ""
    is_the_agents = origin.url or base_of(source_url)
    headers, seen = access.keyed_headers(origin.key_header) if is_the_agents else {}, set()
    for url in _card_addresses(source_url):
        answer = await download(access, url, headers)
        seen.add(answer.status)
        with suppress(InvalidRequest):
            if is_card(card := await document_in(answer)):
                return card
    if refused := seen & {401, 403}:
        raise InvalidRequest(statuses.failure_of(min(refused)).message)
    raise InvalidRequest(f"There is no A2A card at that address, nor at {' or '.join(WELL_KNOWN)}.")


async def call(runtime: A2aRuntime, call: Call) -> Result:
    line = Line(runtime, call.access, call.assignment.timeout_seconds)
    try:
        return await _converse(line, runtime, call)
    except errors.A2AError as error:
        try:
            return _failure(error, line)
        finally:
            await line.cancel()
    except Unreachable:
        # The SDK wraps its own faults, so this is from fetching a file after the agent has worked.
        raise Broken("A file of the agent's could not be fetched.") from None
    except asyncio.CancelledError as cancelled:
        if cancelled.args != (HANDED_OVER,):
            await line.cancel()
        raise


async def abandon(runtime: A2aRuntime, access: Access, continuation: str) -> None:
    """Cancels the task behind a question that will get no reply."""
    line = Line(runtime, access, PARTING_SECONDS)
    line.task_id, _ = ids_in(continuation)
    await line.cancel()


async def _converse(line: Line, runtime: A2aRuntime, call: Call) -> Result:
    capability, answers = call.assignment.capability, Answers(runtime, call)
    answer = await line.send(await message_for(call, runtime.skills.get(capability, capability)))
    if answer.HasField("message"):
        return await answers.of_message(answer.message)
    if not answer.task.id:
        return _NOT_A2A
    task = await line.at_rest(answer.task)
    if task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED:
        await line.cancel()
    return await answers.of_task(task)


def _failure(error: errors.A2AError, line: Line) -> Failure:
    """Raises what the guard raised, if that was the cause."""
    fault, status = line.conduit.fault, line.conduit.status or 0
    if isinstance(fault, Unreachable) and line.task_id:
        raise Broken("The agent stopped answering during its task.") from None
    if fault:
        raise fault from None
    is_coded = type(error) in errors.JSON_RPC_ERROR_CODE_MAP
    if status >= 300 and (not is_coded or isinstance(error, errors.MethodNotFoundError)):
        failure = statuses.failure_of(status)
    else:
        failure = Failure(
            code=INVALID_INPUT if isinstance(error, _BAD_INPUT) else "a2a_error",
            message=error.message,
            retryable=isinstance(error, errors.InternalError),
            nothing_done=isinstance(error, _NOT_BEGUN),
        )
    if not line.task_id:
        return failure
    # The task has begun, and is about to be cancelled, so there is nothing left to try again.
    code = "a2a_error" if failure.code == INVALID_INPUT else failure.code
    return replace(failure, code=code, retryable=False, nothing_done=False)


def _card_addresses(source_url: str) -> list[str]:
    """The SDK's own resolver never tries the older path."""
    if (base := base_of(source_url)) is None:
        return [source_url]
    folders = (base.raw_path.rstrip("/"), "")
    paths = [folder + suffix for folder in folders for suffix in WELL_KNOWN]
    below = [str(base.with_path(path, encoded=True, keep_query=True)) for path in paths]
    is_named = source_url.partition("?")[0].endswith(WELL_KNOWN)
    ordered = [source_url, *below[:2]] if is_named else [*below[:2], source_url, *below[2:]]
    return list(dict.fromkeys(ordered))
