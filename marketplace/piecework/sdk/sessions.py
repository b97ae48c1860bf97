"""Carrying out exchanges over httpx: one way that blocks, and one for asyncio."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing, suppress
from typing import TypeVar

import httpx

from piecework.sdk.event_stream import EventStream
from piecework.sdk.exchanges import Answer, Exchange, Request
from piecework_schemas.tasks import Event

T = TypeVar("T")


class Session:
    def __init__(self, http: httpx.Client) -> None:
        self.http = http

    def complete(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = self._perform(exchange.send(answer))
        except StopIteration as end:
            result: T = end.value
            return result

    def follow(self, stream: EventStream) -> Generator[Event, None, None]:
        while response := self.complete(stream.connect()):
            with closing(response), suppress(httpx.RequestError):
                yield from filter(None, map(stream.read, response.iter_lines()))
                stream.note_clean_end()

    def _perform(self, move: Request | float) -> Answer | None:
        if not isinstance(move, Request):
            time.sleep(move)
            return None
        try:
            response = self.http.send(move.build(self.http), stream=move.is_streamed)
            if not response.is_success:
                response.read()
        except httpx.RequestError as error:
            return error
        return response


class AsyncSession:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http

    async def complete(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = await self._perform(exchange.send(answer))
        except StopIteration as end:
            result: T = end.value
            return result

    async def follow(self, stream: EventStream) -> AsyncGenerator[Event, None]:
        while response := await self.complete(stream.connect()):
            async with aclosing(response):
                with suppress(httpx.RequestError):
                    async for line in response.aiter_lines():
                        if event := stream.read(line):
                            yield event
                    stream.note_clean_end()

    async def _perform(self, move: Request | float) -> Answer | None:
        if not isinstance(move, Request):
            await asyncio.sleep(move)
            return None
        try:
            response = await self.http.send(move.build(self.http), stream=move.is_streamed)
            if not response.is_success:
                await response.aread()
        except httpx.RequestError as error:
            return error
        return response
