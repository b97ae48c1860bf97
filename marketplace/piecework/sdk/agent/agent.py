"""`Agent`: declares Python functions as capabilities, publishes them and serves them."""

import asyncio
import inspect
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, Unpack

import uvloop

from piecework.sdk.agent import presentation
from piecework.sdk.agent.concurrency import race
from piecework.sdk.agent.handlers import CapabilityOptions, Handler
from piecework.sdk.client.saved_login import effective_login
from piecework.sdk.frameworks.bindings import binding_of
from piecework.sdk.frameworks.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidManifest, InvalidRequest, PieceworkError
from piecework_schemas.manifests import Capability, Manifest, Visibility, version_from
from piecework_schemas.presentation import Category, FreeCalls

#: Set while a command loads an agent's file, so that an `agent.run()` in it publishes nothing.
is_loading_agent_file = ContextVar("is_being_read", default=False)
F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_CAPACITY = 100


class Agent:
    """A set of capabilities that are published, versioned and served together."""

    def __init__(
        self,
        name: str,
        *,
        version: str | None = None,
        description: str,
        title: str | None = None,
        readme: str | Path | None = None,
        icon: bytes | str | Path | None = None,
        categories: Sequence[Category] = (),
        free_calls: int | FreeCalls | None = None,
        accepts_checks: bool = False,
        visibility: Visibility = "public",
        shared_with: Sequence[str] = (),
        own_fields: Sequence[str] = (),
        same_as: Mapping[str, str] = {},
    ) -> None:
        self.name = name
        self.version = version
        self.description = description
        self.title = title
        #: Markdown, or the `Path` of a file. A relative path starts at the agent's own file.
        self.readme = readme
        #: An image, or the path of one.
        self.icon = icon
        self.categories = categories
        #: A number stands for so many calls for each customer.
        self.free_calls = free_calls
        self.accepts_checks = accepts_checks
        self.visibility = visibility
        self.shared_with = shared_with
        #: The names that stay the seller's own fields although the dictionary has them.
        self.own_fields = own_fields
        #: For an own field's name, the dictionary's field to use in its place.
        self.same_as = same_as
        self._handlers: dict[str, Handler] = {}
        #: Without a version, a change to any of these files makes a new one.
        self._files = [sys._getframe(1).f_code.co_filename]
        self._folder = Path(self._files[0]).absolute().parent

    def capability(self, id: str, **terms: Unpack[CapabilityOptions]) -> Callable[[F], F]:
        """Offer a function, which is returned unchanged. `terms` are the manifest's keys.

        Its parameters are its inputs, optional where they have a default, and its docstring is the
        description. Its result's type gives the outputs, and type hints give the fields' schemas.
        A plain `def` runs in a thread.

        An input that its annotation refuses fails the call with "invalid_input". A part of the
        result is optional if it has a default or may be None, and is left out when it is None. A
        name such as `windSpeed` becomes the field `wind_speed`. For what a hint cannot say, such as
        a file, give `fields` as in a manifest.
        """

        def offer(function: F) -> F:
            if id in self._handlers:
                raise InvalidManifest(f"{id}: this agent already has that capability.")
            try:
                self._handlers[id] = Handler(id, terms, function)
            except InvalidManifest as error:
                raise InvalidManifest(f"{id}: {error.detail}") from None
            if code := getattr(inspect.unwrap(function), "__code__", None):
                self._files.append(code.co_filename)
            return function

        return offer

    def offer(
        self,
        id: str,
        target: object,
        *,
        returns: Any = None,
        streaming: bool = True,
        tools: Sequence[str] | None = None,
        options: Mapping[str, Any] = {},
        **terms: Unpack[CapabilityOptions],
    ) -> None:
        """Offer a framework's agent, graph or crew, or each tool of a FastMCP server as `id.TOOL`.

        Its tokens and tool calls are counted, and it is stopped at the attempt's allowance.
        `returns` is its result's type, where the framework does not say. `options` go to the
        framework's own call, and all calls share them. `tools` chooses among a FastMCP server's.
        With `streaming=False`, the answer is sent whole.
        """
        try:
            offers = {
                each: Offer(
                    each, binding, terms, returns=returns, streaming=streaming, options=options
                )
                for each, binding in binding_of(target).offered(id, tools).items()
            }
        except InvalidManifest as error:
            raise InvalidManifest(f"{id}: {error.detail}") from None
        for each, offer in offers.items():
            self.capability(each, **offer.terms)(offer.handler(self.description))
        self._files.append(sys._getframe(1).f_code.co_filename)

    def manifest(self) -> Manifest:
        """What serving this agent publishes."""
        if not self._handlers:
            raise InvalidManifest(
                f"{self.name} offers nothing yet. Put @agent.capability(...) on a function."
            )
        entries = {
            "name": self.name,
            "description": self.description,
            "accepts_checks": self.accepts_checks,
            "visibility": self.visibility,
            "shared_with": self.shared_with,
            "capabilities": [self._entry(each.capability) for each in self._handlers.values()],
        }
        entries["version"] = self._version_of(entries) if self.version is None else self.version
        return wire.convert(entries | self._presentation(), Manifest, InvalidManifest)

    def _presentation(self) -> dict[str, object]:
        folder, free = self._folder, self.free_calls
        entries = {
            "title": self.title,
            "readme": self.readme and presentation.readme_text(self.readme, folder),
            "icon": self.icon and presentation.icon_text(self.icon, folder),
            "categories": self.categories,
            "free_calls": free
            and ({"per_customer": free} if isinstance(free, int) else wire.to_plain(free)),
        }
        return {key: value for key, value in entries.items() if value}

    def _version_of(self, entries: Mapping[str, object]) -> str:
        files = filter(Path.is_file, map(Path, dict.fromkeys(self._files)))
        return version_from(wire.encode(entries), *map(presentation.code_without_it, files))

    def _entry(self, capability: Capability) -> dict[str, Any]:
        entry: dict[str, Any] = wire.to_plain(capability)
        for field in entry["fields"]:
            if field["name"] in self.own_fields:
                field["own"] = True
            if field["name"] in self.same_as:
                field["same_as"] = self.same_as[field["name"]]
        return entry

    def run(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        capacity: int = DEFAULT_CAPACITY,
    ) -> None:
        """Run as the main program: `serve`, drain on SIGTERM or SIGINT, and exit on an error."""
        try:
            serve_until_signalled(
                lambda stop: self.serve(url, api_key, capacity=capacity, stop=stop)
            )
        except PieceworkError as error:
            raise SystemExit(f"Error: {error.detail}") from error

    async def serve(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        capacity: int = DEFAULT_CAPACITY,
        stop: asyncio.Event | None = None,
    ) -> None:
        """Publish, then take up to `capacity` calls at once, reconnecting for as long as it takes.

        Setting `stop` finishes the calls that have begun and returns. Cancelling drops them.
        """
        if not is_loading_agent_file.get():
            await self._serve(url, api_key, capacity, asyncio.Event(), stop or asyncio.Event())

    @asynccontextmanager
    async def serving(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        capacity: int = DEFAULT_CAPACITY,
    ) -> AsyncIterator[None]:
        """Serve during a `with` block, which starts once tasks can arrive. Leaving it drains."""
        ready, stop = asyncio.Event(), asyncio.Event()
        served = asyncio.create_task(self._serve(url, api_key, capacity, ready, stop))
        try:
            await race(ready.wait(), asyncio.shield(served))
            yield
            stop.set()
            await served
        finally:
            served.cancel()
            await asyncio.gather(served, return_exceptions=True)

    async def _serve(
        self,
        url: str | None,
        api_key: str | None,
        capacity: int,
        ready: asyncio.Event,
        stop: asyncio.Event,
    ) -> None:
        # httpx and nats-py are slow to load, and declaring or checking an agent needs neither.
        from piecework.sdk.agent.http_clients import GrantClient, InstanceClient
        from piecework.sdk.agent.instance import Instance

        if not 1 <= capacity <= limits.INSTANCE_CAPACITY:
            raise InvalidRequest(f"capacity must be from 1 to {limits.INSTANCE_CAPACITY:,}.")
        login = effective_login(os.environ, url, api_key)
        client, grants = InstanceClient(login.url, login.api_key), GrantClient(login.url)
        async with client, aclosing(grants):
            manifest = self.manifest()
            if not (listing := await client.publish_once_approved(manifest, stop)):
                return
            instance = Instance(client, grants, listing, manifest.version, self._handlers, capacity)
            await instance.serve(ready, stop)


def serve_until_signalled(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """The first SIGTERM or SIGINT sets the event that `serve` is given. The second cancels it."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("piecework")
    log.setLevel(log.level or logging.INFO)
    uvloop.run(_serve_with_signals(serve))


async def _serve_with_signals(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    stop, abort = asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (abort if stop.is_set() else stop).set()
        )
    await race(serve(stop), abort.wait())
