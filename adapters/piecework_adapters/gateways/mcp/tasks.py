"""MCP's tasks: a slow tool call is answered with a handle, which the client polls.

Revision 2026-07-28 has them as an extension, in which the server decides when to give a handle.
In 2025-11-25 the client asks for one. A handle is the marketplace's own task, so any server process
can answer for it.
"""

from collections.abc import Awaitable, Callable

from mcp import MCPError
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY
from msgspec import Struct

from piecework_adapters.connectors.documents import as_dict
from piecework_adapters.gateways import extensions
from piecework_adapters.gateways.backend import GatewayBackend, Json
from piecework_adapters.gateways.mcp import arguments, results, tool_definitions
from piecework_adapters.gateways.mcp.transport import Exchange
from piecework_adapters.gateways.payloads import has_result, why_no_result
from piecework_schemas import limits, wire
from piecework_schemas.documents.schema_coercion import types_of
from piecework_schemas.errors import PieceworkError
from piecework_schemas.fields import Field
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import FINISHED, Question, Task, is_finished_or_asking

_EXTENSION = "io.modelcontextprotocol/tasks"
_RELATED = "io.modelcontextprotocol/related-task"
#: The one revision that has tasks in the protocol itself.
_BUILT_IN = "2025-11-25"
#: A result that comes sooner is given in place of a handle.
_QUICK_SECONDS = 0.5
_POLL_MS = 1000
#: Ends the handle of a call whose result is the whole task, rather than its output.
_WHOLE = ".run"
#: A form can ask only for these. It asks for any other value as JSON in a text.
_FORM_TYPES = ({"string"}, {"integer"}, {"number"}, {"boolean"})
_WORDS = "answer"


class _Response(Struct):
    action: str = "accept"
    content: Json | None = None


class _Asked(Struct, rename="camel"):
    task_id: str
    input_responses: dict[str, _Response] = {}


def capabilities_in(revision: str) -> Json:
    if revision == _BUILT_IN:
        return {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
    return {"extensions": {_EXTENSION: {}}} if revision > _BUILT_IN else {}


def mark_support(tool: Json, revision: str) -> None:
    orders = tool["name"] == tool_definitions.RUN or extensions.CAPABILITY in tool["_meta"]
    if orders and revision == _BUILT_IN:
        tool["execution"] = {"taskSupport": "optional"}


def seconds_before_handle(exchange: Exchange) -> float | None:
    """None if the client of this call takes no handle."""
    if exchange.is_stateless:
        return _QUICK_SECONDS if _has_extension(exchange) else None
    return 0 if exchange.revision == _BUILT_IN and "task" in exchange.params else None


def handle_for(task: Task, exchange: Exchange, *, is_whole: bool) -> Json | None:
    """None if the call is to be answered with a result instead."""
    if seconds_before_handle(exchange) is None:
        return None
    handle = _state(task, task.id + _WHOLE if is_whole else task.id, exchange)
    if not exchange.is_stateless:
        return {"task": handle}
    return handle | {"resultType": "task"} if _is_open(task, exchange) else None


def methods(
    backend: GatewayBackend, exchange: Exchange
) -> dict[str, Callable[[], Awaitable[Json]]]:
    own = _Methods(backend, exchange)
    if exchange.is_stateless:
        return {"tasks/get": own.get, "tasks/update": own.update, "tasks/cancel": own.cancel}
    return {"tasks/get": own.get, "tasks/result": own.result, "tasks/cancel": own.cancel}


class _Methods:
    def __init__(self, backend: GatewayBackend, exchange: Exchange) -> None:
        self._backend = backend
        self._exchange = exchange

    async def get(self) -> Json:
        task = await self._task()
        state = _state(task, self._asked.task_id, self._exchange)
        if self._exchange.is_stateless and state["status"] == "completed":
            state["result"] = await self._result_of(task) | {"resultType": "complete"}
        elif self._exchange.is_stateless and state["status"] == "failed":
            state["error"] = {"code": INTERNAL_ERROR, "message": state["statusMessage"]}
        elif self._exchange.is_stateless and state["status"] == "input_required":
            state["inputRequests"] = {_key(it): self._form(task, it) for it in task.questions}
        return state

    async def result(self) -> Json:
        result = await self._result_of(await self._task(limits.TASK_SECONDS))
        related = {_RELATED: {"taskId": self._asked.task_id}}
        return result | {"_meta": result.get("_meta", {}) | related}

    async def update(self) -> Json:
        """An answer to a question that is not open is ignored. A refusal cancels the task."""
        task = await self._task()
        for question in task.questions:
            if not (response := self._asked.input_responses.get(_key(question))):
                continue
            if response.action != "accept":
                await self._backend.cancel(task.id)
                break
            await self._reply(task, question, response.content or {})
        return {}

    async def cancel(self) -> Json:
        task, is_stateless = await self._task(), self._exchange.is_stateless
        if task.status not in FINISHED:
            task = await self._backend.cancel(task.id)
        elif not is_stateless:
            raise MCPError(INVALID_PARAMS, f"The task is {task.status} already.")
        return {} if is_stateless else _state(task, self._asked.task_id, self._exchange)

    async def _task(self, wait_seconds: float = 0) -> Task:
        if self._exchange.is_stateless and not _has_extension(self._exchange):
            needed: Json = {"requiredCapabilities": {"extensions": {_EXTENSION: {}}}}
            detail = f"Declare the extension {_EXTENSION} among the client's capabilities."
            raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, detail, needed)
        self._asked = wire.convert(self._exchange.params, _Asked)
        return await self._backend.task(self._asked.task_id.removesuffix(_WHOLE), wait_seconds)

    async def _result_of(self, task: Task) -> Json:
        write = results.of_task if self._asked.task_id.endswith(_WHOLE) else results.of_output
        return await write(task, self._backend, self._exchange.revision)

    def _form(self, task: Task, question: Question) -> Json:
        fields = self._backend.catalog.asked(task, [question]).fields
        inputs = {field.name: _form_input(field) for field in fields}
        schema: Json = {"type": "object", "properties": inputs or {_WORDS: {"type": "string"}}}
        params = {"mode": "form", "message": question.text, "requestedSchema": schema}
        return {"method": "elicitation/create", "params": params}

    async def _reply(self, task: Task, question: Question, content: Json) -> None:
        words = content.get(_WORDS, wire.encode(content).decode())
        said = {"input": content} if question.fields else {"message": words}
        reply = wire.convert(said | {"step": question.step, "question": question.id}, Reply)
        await self._backend.reply(task.id, await arguments.as_reply(reply, task, self._backend), 0)


def _has_extension(exchange: Exchange) -> bool:
    return _EXTENSION in as_dict(exchange.client_capabilities.get("extensions"))


def _is_open(task: Task, exchange: Exchange) -> bool:
    """A client that cannot show a form gets a question as a result, for its model to answer."""
    shows_forms = exchange.is_stateless and "elicitation" in exchange.client_capabilities
    return task.status not in FINISHED if shows_forms else not is_finished_or_asking(task)


def _state(task: Task, handle: str, exchange: Exchange) -> Json:
    unit = "Ms" if exchange.is_stateless else ""
    return {
        "taskId": handle,
        "status": _status(task, exchange),
        "createdAt": task.created_at,
        "lastUpdatedAt": task.finished_at or task.created_at,
        f"ttl{unit}": None,
        f"pollInterval{unit}": _POLL_MS,
    } | ({"statusMessage": why_no_result(task).detail} if task.error or task.questions else {})


def _status(task: Task, exchange: Exchange) -> str:
    """In the extension only the marketplace's own error is a failure, and a tool's is a result."""
    if _is_open(task, exchange):
        return "input_required" if task.status == "input_required" else "working"
    if task.status == "cancelled":
        return "cancelled"
    if task.status == "failed" and task.error and task.error.code == PieceworkError.code:
        return "failed"
    if exchange.is_stateless or has_result(task) or task.status == "partial":
        return "completed"
    return "input_required" if task.status == "input_required" else "failed"


def _key(question: Question) -> str:
    return question.id or question.step


def _form_input(field: Field) -> Json:
    if (kinds := types_of(field.schema)) not in _FORM_TYPES:
        return {"type": "string", "description": f"{field.description} Write it as JSON."}
    choices = {"enum": field.schema["enum"]} if "enum" in field.schema and "string" in kinds else {}
    return {"type": kinds.pop(), "description": field.description} | choices
