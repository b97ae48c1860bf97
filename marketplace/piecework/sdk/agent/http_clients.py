"""The HTTP clients of a running agent: one uses the seller's key, and one an attempt's grant."""

import asyncio
import logging
import re
from dataclasses import replace
from functools import cached_property

import httpx

from piecework.sdk.agent.concurrency import race
from piecework.sdk.client import requests
from piecework.sdk.client.async_client import AsyncClient
from piecework.sdk.client.config import async_http
from piecework.sdk.client.sessions import AsyncSession
from piecework.sdk.client.transport import Request, ResponseOrError, encode_body, fetch, path
from piecework_schemas import wire
from piecework_schemas.accounts import Account
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.fields import NOT_YET_APPROVED
from piecework_schemas.files import File
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest
from piecework_schemas.memory import Note, RecallRequest
from piecework_schemas.messages import Credentials
from piecework_schemas.pages import Page
from piecework_schemas.releases import Release

log = logging.getLogger("piecework.agent")

_POLL_SECONDS = 2
_PROPOSED = re.compile(rf'"(\w+)" {NOT_YET_APPROVED}')
_WAITING = (
    "Waiting for the operator to approve %s. The agent starts then. To take a proposal back, "
    "run: piecework fields withdraw NAME"
)
NOT_ADMITTED = (
    "The operator has not admitted this account yet. Until then {name} gets only the tasks that "
    "name it, as with --agent {name}"
)


class InstanceClient(AsyncClient):
    async def account(self) -> Account:
        return await self._session.complete(fetch(Request("GET", path("account")), Account))

    async def publish_once_approved(
        self, manifest: Manifest, stop: asyncio.Event
    ) -> Listing | None:
        """Waits while proposed fields are all that is wrong with it. None if it is stopped."""
        announced: list[str] = []
        while not stop.is_set():
            try:
                return await self.publish(manifest)
            except InvalidManifest as refusal:
                problems = refusal.detail.splitlines()
                awaited = [found[1] for found in map(_PROPOSED.search, problems) if found]
                if len(awaited) < len(problems):
                    raise
            if awaited != announced:
                log.warning(_WAITING, ", ".join(announced := awaited))
            await race(stop.wait(), asyncio.sleep(_POLL_SECONDS))
        return None

    async def release(self, name: str, version: str) -> Release:
        asked = Request("GET", requests.listing_path(name, "versions", version))
        return await self._session.complete(fetch(asked, Release))

    async def credentials(
        self, name: str, version: str, *, instance: str | None = None
    ) -> Credentials:
        """What a new instance needs to serve a listing over NATS, or a renewal for `instance`."""
        return await self._session.complete(requests.credentials(name, version, instance))


class _GrantedSession(AsyncSession):
    def __init__(self, http: httpx.AsyncClient, grant: str) -> None:
        super().__init__(http)
        self._authorization = {"Authorization": f"Bearer {grant}"}

    async def _perform(self, action: Request | float) -> ResponseOrError | None:
        if isinstance(action, Request):
            action = replace(action, headers={**action.headers, **self._authorization})
        return await super()._perform(action)


class GrantClient:
    """Files and notes, for all of an instance's attempts. It sends a grant, never the API key."""

    def __init__(self, url: str | None) -> None:
        self._url = url

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        """Made on first use: loading the certificate store is slow, and few agents need it."""
        return async_http(self._url, "")

    async def aclose(self) -> None:
        if "_http" in vars(self):
            await self._http.aclose()

    async def recall(self, grant: str, query: str, limit: int) -> list[Note]:
        body = encode_body(wire.convert({"query": query, "limit": limit}, RecallRequest))
        exchange = fetch(Request("POST", path("recall"), body), Page[Note])
        return list((await self._session_for(grant).complete(exchange)).items)

    async def file(self, grant: str, file_id: str) -> File:
        return await self._session_for(grant).complete(
            fetch(Request("GET", path("files", file_id)), File)
        )

    async def download(self, grant: str, file_id: str) -> bytes:
        return await self._session_for(grant).complete(requests.download(file_id))

    async def upload(self, grant: str, content: bytes, name: str, media_type: str | None) -> File:
        return await self._session_for(grant).complete(requests.upload(content, name, media_type))

    def _session_for(self, grant: str) -> AsyncSession:
        return _GrantedSession(self._http, grant)
