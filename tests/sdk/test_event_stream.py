"""Both clients against an event stream that breaks."""

import httpx
import pytest

from piecework import AsyncClient, Client, NotFound, PieceworkError, Unreachable
from tests.sdk.scripts import URL, Script, problem, task


def message(id, status="executing"):
    data = f'{{"id":{id},"type":"task","at":"2026-01-01T00:00:00Z","status":"{status}"}}'
    return f"id: {id}\nevent: task\ndata: {data}\n\n"


class Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, pieces):
        self.pieces = pieces

    def __iter__(self):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece.encode()

    async def __aiter__(self):
        for piece in self:
            yield piece


def stream(*pieces):
    return httpx.Response(200, stream=Pieces(pieces))


@pytest.fixture(params=["blocking", "async"])
def ids(request):
    async def ids(script, after=0):
        if request.param == "async":
            async with AsyncClient(URL, "key", transport=script) as client:
                return [event.id async for event in client.events("task_1", after=after)]
        with Client(URL, "key", transport=script) as client:
            return [event.id for event in client.events("task_1", after=after)]

    return ids


async def test_a_broken_or_ended_stream_resumes_after_its_last_whole_event(ids):
    script = Script(
        stream(message(1), ": waiting\n\n", message(2)[:-9], httpx.ReadError("reset")),
        httpx.ConnectError("refused"),
        task("executing"),
        stream(message(2), message(3)[:-9]),
        task("completed"),
        stream(message(3), httpx.ReadError("reset")),
        task("completed"),
        stream(message(4, "completed")),
    )
    assert await ids(script) == [1, 2, 3, 4]
    streams = [each for each in script.requests if each.url.path.endswith("/events")]
    assert [each.headers.get("Last-Event-ID") for each in streams] == [None, "1", "2", "3"]


async def test_nothing_follows_the_last_event(ids):
    assert await ids(Script(stream(), task("completed"), stream()), after=7) == []


async def test_a_stream_that_is_refused_garbled_or_always_mute_raises(ids):
    with pytest.raises(NotFound):
        await ids(Script(problem(404, "not_found")))
    with pytest.raises(PieceworkError, match="unreadable"):
        await ids(Script(stream("data: <html>\n\n")))
    with pytest.raises(Unreachable, match="keep breaking off"):
        await ids(Script(*(each for _ in range(10) for each in (stream(), task("executing")))))
