"""A scripted OpenAI-compatible server on loopback.

async with scripted_model() as model:
    model.answer = {"score": 9, "reason": "Fine."}
    market = await deployment.start(**model.settings(model="scripted"))
"""

import inspect
import json
import re
import zlib
from contextlib import asynccontextmanager

from aiohttp import web

MODEL_KEY = "sk-scripted-secret"
_REFUSED_KEYWORDS = {
    *("allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
    *("patternProperties", "uniqueItems", "default"),
}


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return web.json_response(
        {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}
    )


def calls(*wanted, tokens=None):
    """An answer that calls tools, each given as its name and its arguments."""
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}
        for name, given in wanted
    ]
    listed = [{"id": "call", "type": "function", "function": each} for each in functions]
    return _counted({"content": None, "tool_calls": listed}, "tool_calls", tokens)


def says(text, tokens):
    """An answer in words that reports its usage."""
    return _counted({"content": text}, "stop", tokens)


def _counted(message, finish_reason, tokens):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice], "usage": tokens and {"total_tokens": tokens}})


def error(status=503, message="The server is overloaded."):
    """The client tries a 429 or a 5xx once more, so script an outage as `lambda _: error()`."""
    return web.json_response(
        {"error": {"message": message}}, status=status, headers={"retry-after-ms": "1"}
    )


def in_turn(*answers):
    """An `answer` that gives these one after another, and then the last for ever."""
    left = list(answers)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def hashed_words(text, dimensions=64):
    """A vector that is near those of texts with the same words."""
    vector = [0.001] * dimensions
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % dimensions] += 1
    return vector


class ScriptedModel:
    def __init__(self):
        self.url = None
        #: A dict (sent as JSON text), a string or a response; or a plain or async function from
        #: the request's body to one.
        self.answer = {}
        #: From a text to its vector, or to a response for the whole request.
        self.vector = hashed_words
        #: The bodies of the requests, and the headers of both kinds.
        self.chats = []
        self.embeddings = []
        self.headers = []
        #: What OpenAI would have refused. It must be empty when the server stops.
        self.faults = []

    def settings(self, **others):
        return {"model_url": self.url, "model_key": MODEL_KEY, **others}

    def configure(self, monkeypatch):
        """Makes this the sellers' model, as `settings` makes it the operator's."""
        monkeypatch.setenv("PIECEWORK_AGENT_MODEL", "scripted")
        monkeypatch.setenv("PIECEWORK_AGENT_MODEL_URL", self.url)
        monkeypatch.setenv("PIECEWORK_AGENT_MODEL_KEY", MODEL_KEY)

    async def chat(self, request):
        self.headers.append(dict(request.headers))
        self.chats.append(body := await request.json())
        if faults := list(request_faults(body)):
            self.faults += faults
            return error(400, faults[0])
        answer = self.answer(body) if callable(self.answer) else self.answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, web.StreamResponse):
            return answer
        return completion(answer if isinstance(answer, str) else json.dumps(answer))

    async def embed(self, request):
        self.headers.append(dict(request.headers))
        self.embeddings.append(body := await request.json())
        vectors = [self.vector(text) if text else error(400, "Empty.") for text in body["input"]]
        for vector in vectors:
            if isinstance(vector, web.StreamResponse):
                return vector
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return web.json_response({"data": data[::-1]})


@asynccontextmanager
async def scripted_model():
    model, app = ScriptedModel(), web.Application(client_max_size=2**24)
    app.router.add_post("/v1/chat/completions", model.chat)
    app.router.add_post("/v1/embeddings", model.embed)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    model.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield model
    finally:
        await runner.cleanup()
    assert model.faults == []


def request_faults(body):
    """Where a request breaks OpenAI's rules for tools, their results or structured output."""
    if "response_format" in body:
        yield from format_faults(body["response_format"])
    for tool in body.get("tools", ()):
        if not re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]):
            yield "A tool must have a plain name."
    unanswered = []
    for message in [*body["messages"], {"role": "user"}]:
        if message["role"] == "tool" and message["tool_call_id"] in unanswered:
            unanswered.remove(message["tool_call_id"])
        elif message["role"] == "tool" or unanswered:
            yield "Each tool call must be followed by its one result."
        else:
            unanswered = [call["id"] for call in message.get("tool_calls", ())]


def format_faults(response_format):
    """Where a request breaks OpenAI's rules for strict structured output."""
    wrapper = response_format["json_schema"]
    if wrapper.get("strict") is not True or not re.fullmatch(r"[\w-]{1,64}", wrapper["name"]):
        yield "The format must be strict, and have a plain name."
    if wrapper["schema"].get("type") != "object" or "anyOf" in wrapper["schema"]:
        yield "The root must be an object."
    nodes = list(_nodes(wrapper["schema"]))
    for node, depth in nodes:
        yield from _node_faults(node, depth)
    names = [name for node, _ in nodes for name in node.get("properties", ())]
    values = [str(value) for node, _ in nodes for value in node.get("enum", ())]
    if len(names) > 5_000 or len(values) > 1_000 or len("".join(names + values)) > 120_000:
        yield "The schema has too many properties or enum values."


def _nodes(node, depth=1):
    yield node, depth
    for inner in (*node.get("$defs", {}).values(), *node.get("anyOf", ())):
        yield from _nodes(inner, depth)
    for inner in (*node.get("properties", {}).values(), *filter(None, [node.get("items")])):
        yield from _nodes(inner, depth + 1)


def _node_faults(node, depth):
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if refused := _REFUSED_KEYWORDS & node.keys():
        yield f"{sorted(refused)} may not be used."
    if not node.keys() & {"type", "anyOf", "$ref"}:
        yield f"{node} has no type."
    if "object" in kinds and node.get("additionalProperties") is not False:
        yield f"{node} must have additionalProperties false."
    if set(node.get("required", ())) != set(node.get("properties", ())):
        yield f"{node} must require every property."
    if "array" in kinds and not node.get("items"):
        yield f"{node} must have items."
    if "enum" in node and not node["enum"]:
        yield "An enum is empty."
    if len(node.get("enum", ())) > 250 and len("".join(map(str, node["enum"]))) > 15_000:
        yield "An enum is too long."
    if depth > 10:
        yield "The schema nests more than 10 deep."
