"""Web APIs on loopback, and calls to them with no marketplace between."""

import inspect
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web

from piecework_adapters.connectors import kinds
from piecework_adapters.connectors.calls import NO_FILES, Access, Call
from piecework_adapters.net.outbound import Outbound
from piecework_schemas import wire
from piecework_schemas.manifests import Runtime
from piecework_schemas.messages import Assignment
from piecework_schemas.names import new_id

CAPABILITY = "job"
KEY = "the-sellers-own-key"


class Seen(NamedTuple):
    method: str
    #: The path and the query, as they were sent.
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class WebApi:
    """`answer` is JSON, or a function from the request to JSON or to a response."""

    def __init__(self, answer, outbound):
        self.answer, self.outbound = answer, outbound
        self.url = None
        self.seen = []

    def access(self, credential=KEY, files=NO_FILES):
        headers = {"Piecework-Hops": "1"}
        return Access(outbound=self.outbound, credential=credential, headers=headers, files=files)

    async def call(self, runtime, input, files=NO_FILES, credential=KEY, **keys):
        """The runtime passes through JSON, as it does in a manifest."""
        runtime, now = wire.decode(wire.encode(runtime), Runtime), datetime.now(UTC)
        ids = {"task_id": new_id("task", now), "step_id": "step_1", "attempt_id": "attempt_1"}
        limits = {"deadline": now, "timeout_seconds": 20, "max_tool_calls": 0}
        assignment = Assignment(capability=CAPABILITY, input=input, **ids | limits | keys)
        call = Call(self.access(credential, files), assignment)
        return await kinds.calling(kinds.kind_of(runtime)).call(runtime, call)

    async def handle(self, request):
        is_multipart = request.content_type == "multipart/form-data"
        body = b"" if is_multipart else await request.read()
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body))
        answer = self.answer(request) if callable(self.answer) else self.answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)


@asynccontextmanager
async def web_api(answer=None):
    async with Outbound(allow_private=False, policy=lambda at: str(at) == "127.0.0.1") as outbound:
        api = WebApi(answer, outbound)
        server = web.Server(api.handle, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        api.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield api
        finally:
            await runner.cleanup()


def answering(status, body, **headers):
    if isinstance(body, str):
        return lambda _: web.Response(status=status, text=body, headers=headers)
    return lambda _: web.json_response(body, status=status, headers=headers)


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": 10}}


class Folder:
    """A step's files."""

    def __init__(self, may_store=False, **given):
        self.given, self.may_store = given, may_store
        self.stored = []

    async def read(self, file_id):
        return self.given[file_id]

    async def store(self, attachment):
        self.stored.append(attachment)
        return "file_stored"


def runtime_of(agent):
    [operation] = agent.operations
    return agent.runtime({CAPABILITY: operation.route})


def by_path(fields):
    return {field.path: field for field in fields}


def required(fields):
    return {field.path: field.schema.get("type") for field in fields if field.required}


def corpus_counts(outside_files, folder):
    """By file, how many operations its collector counted."""
    corpus = outside_files / "corpus"
    heading, *rows = (
        line.split("\t") for line in (corpus / "SOURCES.tsv").read_text().splitlines()
    )
    counts = {corpus / row[0]: int(row[len(heading) - 1]) for row in rows}
    return {path: count for path, count in counts.items() if path.parent.name == folder}
