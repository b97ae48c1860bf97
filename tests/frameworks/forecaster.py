"""A scripted model that speaks Chat Completions and Responses, streamed or not.

It calls each tool that it is offered once, and then answers. A word in the customer's message
changes that.
"""

import asyncio
import json
from contextlib import asynccontextmanager
from uuid import uuid4

from aiohttp import web

INPUT_TOKENS, OUTPUT_TOKENS = 100, 70
REMARK = "Let me check."
LONG_REMARK = "I will look that up for you. " * 10
OPENING = "The sun is out over the whole town. " * 8
ANSWER = f"{OPENING}Take a hat."
FORECAST = {"sky": "clear", "degrees": 21}
ENDLESS_PIECES = 5_000


class Request:
    def __init__(self, body):
        self.body = body
        self.items = body.get("messages") or body["input"]
        self.tools = [each.get("function", each)["name"] for each in body.get("tools") or ()]
        asked = [at for at, each in enumerate(self.items) if each.get("role") == "user"]
        self.message = json.dumps([self.items[at]["content"] for at in asked])
        calls = [
            call.get("function", call)
            for each in self.items[asked[0] :]
            for call in each.get("tool_calls") or [each]
        ]
        self.called = {call["name"] for call in calls if "arguments" in call}
        self.is_structured = "json_schema" in json.dumps(
            [body.get("response_format"), body.get("text")]
        )
        self.pieces_sent, self.has_ended = 0, False

    def turn(self):
        """Its text, and the tool that it calls with the arguments."""
        unused = [name for name in self.tools if name not in self.called or "again" in self.message]
        if unused == ["final_result"]:
            return "", ("final_result", FORECAST)
        if unused:
            remark = LONG_REMARK if "chatty" in self.message else REMARK
            return remark, (unused[0], {"text" if "count_words" in unused[0] else "city": "Oslo"})
        if "endless" in self.message:
            return "sun " * ENDLESS_PIECES, None
        return json.dumps(FORECAST) if self.is_structured else ANSWER, None


class Forecaster:
    def __init__(self):
        self.url, self.requests = None, []
        #: An answer to a message with "slowly" pauses after its opening until this is set.
        self.go_on = asyncio.Event()

    def asked(self, word):
        return [each for each in self.requests if word in each.message]

    async def answer(self, http):
        self.requests.append(request := Request(await http.json()))
        try:
            if "broken" in request.message:
                return web.json_response({"error": {"message": "No such model: sk-9"}}, status=400)
            whole, events = _PROTOCOLS[http.path]
            text, call = request.turn()
            if not request.body.get("stream"):
                # A framework's own client is never closed, and would leave its socket open.
                return web.json_response(whole(text, call), headers={"Connection": "close"})
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(http)
            async for event in events(request.body, self._pieces(request, text), text, call):
                await response.write(f"data: {json.dumps(event)}\n\n".encode())
            return response
        finally:
            request.has_ended = True

    async def _pieces(self, request, text):
        size = 40 if "endless" in request.message else 12
        for start in range(0, len(text), size):
            if start == len(OPENING) and text == ANSWER and "slowly" in request.message:
                await self.go_on.wait()
            await asyncio.sleep(0.05 if "endless" in request.message else 0)
            request.pieces_sent += 1
            yield text[start : start + size]


def _completion(text, call):
    message = {"role": "assistant", "content": text}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_{uuid4().hex}", "type": "function", "function": function}
        ]
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    return {
        "id": uuid4().hex,
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [
            {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        ],
        "usage": usage | {"total_tokens": sum(usage.values())},
    }


async def _chunks(body, pieces, text, call):
    whole = _completion(text, call)
    [choice], head = whole["choices"], whole | {"object": "chat.completion.chunk", "usage": None}

    def chunk(delta, finish_reason=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk({"role": "assistant", "content": ""})
    async for piece in pieces:
        yield chunk({"content": piece})
    if call:
        yield chunk({"tool_calls": choice["message"]["tool_calls"]})
    yield chunk({}, choice["finish_reason"])
    if body.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": whole["usage"]}


def _response(text, call):
    output = []
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output.append({"type": "message", "role": "assistant", "content": content})
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        output.append({"type": "function_call", "call_id": f"call_{uuid4().hex}", **function})
    return {
        "id": uuid4().hex,
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "status": "completed",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": [each | {"id": uuid4().hex, "status": "completed"} for each in output],
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


async def _response_events(_, pieces, text, call):
    whole = _response(text, call)
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        if item["type"] == "message":
            yield {"type": "response.output_item.added", "item": item | {"content": []}, **place}
            async for piece in pieces:
                yield {"type": "response.output_text.delta", "delta": piece, **place}
        else:
            yield {"type": "response.output_item.added", "item": item, **place}
        yield {"type": "response.output_item.done", "item": item, **place}
    yield {"type": "response.completed", "response": whole}


_PROTOCOLS = {
    "/v1/chat/completions": (_completion, _chunks),
    "/v1/responses": (_response, _response_events),
}


@asynccontextmanager
async def forecaster():
    model, app = Forecaster(), web.Application()
    app.add_routes(web.post(path, model.answer) for path in _PROTOCOLS)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    model.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield model
    finally:
        await runner.cleanup()
