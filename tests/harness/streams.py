"""Agents that stream when a test tells them to, and readers of a task's events."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

WRITER = {"id": "shop.chat", "inputs": ["message"], "outputs": ["reply"], "streams": "reply"}
ORDER = {"capability": "shop.chat", "input": {"message": "Hello?"}}


def delta(text, **keys):
    return {"status": "delta", "text": text, **keys}


def progress(message):
    return {"status": "progress", "message": message}


def streamed(chunks, media_type="application/x-ndjson"):
    return web.Response(body=chunks, content_type=media_type)


def lines(*script):
    """An HTTP agent's answer in NDJSON. It pauses at each `asyncio.Event` in the script."""

    async def chunks():
        for line in script:
            if isinstance(line, asyncio.Event):
                await line.wait()
            else:
                yield line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n"

    return lambda _: streamed(chunks())


class Reader:
    """One connection to a task's events. `text` is what a customer would have on their screen."""

    def __init__(self, response):
        self.events, self.last_id = [], None
        self._lines = response.aiter_lines()

    @property
    def text(self):
        kinds = [event["type"] for event in self.events]
        start = max((at for at, kind in enumerate(kinds) if kind == "reset"), default=0)
        return "".join(event.get("text", "") for event in self.events[start:])

    @property
    def live(self):
        """Each progress line, piece and reset, with neighbouring pieces joined."""
        story = []
        for event in self.events:
            if event["type"] == "delta" and story and story[-1][0] == "delta":
                story[-1] = ("delta", story[-1][1] + event["text"])
            elif event["type"] in ("progress", "delta", "reset"):
                story.append((event["type"], event.get("text") or event.get("message")))
        return story

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                if (line := await anext(self._lines)).startswith("id: "):
                    self.last_id = line.removeprefix("id: ")
                elif line.startswith("data: "):
                    self.events.append(json.loads(line.removeprefix("data: ")))

    async def until_text(self, text):
        await self.until(lambda: self.text == text)

    async def to_the_end(self):
        endings = {("task", status) for status in ("completed", "failed", "cancelled")}
        await self.until(lambda: any((e["type"], e["status"]) in endings for e in self.events[-1:]))
        return self


@asynccontextmanager
async def reading(party, task, after=None):
    headers = {"Authorization": f"Bearer {party.key}"} | ({"Last-Event-ID": after} if after else {})
    path = f"/v1/tasks/{task['id']}/events"
    async with party.market.http.stream("GET", path, headers=headers) as response:
        assert response.status_code == 200
        yield Reader(response)
