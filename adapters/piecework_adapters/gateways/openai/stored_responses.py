"""Tasks as the response objects of OpenAI's Responses API. A response's id is its task's."""

from piecework_adapters.gateways.backend import GatewayBackend, Json, ResponseRecord, StoredOrder
from piecework_adapters.gateways.openai.content import content_of
from piecework_adapters.gateways.openai.errors import NoResult
from piecework_adapters.gateways.openai.messages import MESSAGE, Message
from piecework_adapters.gateways.openai.model_call import tokens_of
from piecework_adapters.gateways.payloads import accounting_of, as_json, has_result, question_of
from piecework_schemas.errors import Conflict, NotFound, PieceworkError, quoted
from piecework_schemas.names import is_id
from piecework_schemas.tasks import FINISHED, Task

ITEM_PREFIX = "msg_"
_STATUSES = {
    "pending": "queued",
    "input_required": "incomplete",
    "completed": "completed",
    "partial": "failed",
    "failed": "failed",
    "cancelled": "cancelled",
}
#: OpenAI's types require these.
_NO_TOOLS: Json = {"parallel_tool_calls": False, "tool_choice": "none", "tools": []}


async def retrieve(backend: GatewayBackend, id: str) -> Json:
    order, record = await stored(backend, id)
    return response_of(await backend.task(id, 0), order.request.capability or "", record)


async def cancel(backend: GatewayBackend, id: str) -> Json:
    order, record = await stored(backend, id)
    return response_of(await backend.cancel(id), order.request.capability or "", record)


async def delete(backend: GatewayBackend, id: str) -> Json:
    await stored(backend, id)
    await backend.responses.erase(id)
    return {"id": id, "object": "response", "deleted": True}


async def stored(backend: GatewayBackend, id: str) -> tuple[StoredOrder, ResponseRecord]:
    if not (is_id(id) and (order := await backend.responses.order(id)) and order.record):
        raise NotFound(
            f"This account has no stored response {quoted(id)}. One that was made with "
            '"store": false, or has been erased, cannot be read or continued.'
        )
    return order, order.record


async def answer_in(backend: GatewayBackend, id: str, record: ResponseRecord) -> Message:
    """What the agent answered in an earlier turn."""
    if not has_result(task := await backend.task(id, 0)):
        raise Conflict(f"{id} has no answer to go on from. {NoResult(task).detail}")
    return Message("assistant", [content_of(task.output, record.text_field)])


def asked_in(order: StoredOrder, record: ResponseRecord) -> Message:
    """What the agent was told in an earlier turn, without that turn's instructions."""
    input = order.request.input
    values = (input[name] for name in record.file_fields if name in input)
    files = [id for value in values for id in (value if isinstance(value, list) else [value])]
    if record.transcript_start is not None:
        return Message("", [input[MESSAGE][record.transcript_start :]], files)
    words = {name: value for name, value in input.items() if name not in record.file_fields}
    return Message("user", [input[MESSAGE] if MESSAGE in input else as_json(words)], files)


def response_of(task: Task, model: str, record: ResponseRecord) -> Json:
    status, error = _STATUSES.get(task.status, "in_progress"), None
    if status == "failed" or (status == "completed" and task.erased_at):
        status, error = "failed", error_of(NoResult(task))
    has_ended = task.status in FINISHED
    return unfinished_response(task, model, record) | {
        "status": status,
        "completed_at": int(task.finished_at.timestamp()) if task.finished_at else None,
        "error": error,
        "output": _output(task, record),
        "usage": _usage(task) if has_ended else None,
        "fields": task.output,
        **accounting_of(task),
    }


def unfinished_response(task: Task, model: str, record: ResponseRecord) -> Json:
    return _NO_TOOLS | {
        "id": task.id,
        "object": "response",
        "created_at": int(task.created_at.timestamp()),
        "model": model,
        "status": "in_progress",
        "background": record.is_background,
        "previous_response_id": record.previous_id,
        "metadata": task.metadata,
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }


def error_of(failure: NoResult | PieceworkError) -> Json:
    return {"code": failure.code, "message": failure.detail}


def message_item(task: Task, status: str, content: list[Json]) -> Json:
    id = ITEM_PREFIX + task.id
    return {"id": id, "type": "message", "role": "assistant", "status": status, "content": content}


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _output(task: Task, record: ResponseRecord) -> list[Json]:
    if has_result(task):
        text = content_of(task.output, record.text_field)
        return [message_item(task, "completed", [text_part(text)])]
    if task.status == "input_required":
        return [message_item(task, "incomplete", [text_part(question_of(task))])]
    return []


def _usage(task: Task) -> Json:
    input, output = tokens_of(task)
    return {
        "input_tokens": input,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input + output,
    }
