"""Telling a seller when a running instance will get no work, and why."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from piecework.sdk.handlers import log
from piecework.sdk.instance_client import InstanceClient
from piecework_schemas.errors import PieceworkError, Unauthenticated
from piecework_schemas.listings import Listing

_FIRST_PAUSES_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_PAUSE_SECONDS = 10
NOT_ADMITTED = (
    "The operator has not admitted this account yet. Until then {name} gets only the tasks that "
    "name it, as with --agent {name}"
)


class ListingWatch:
    """Reads the listing now and then, and warns once of each reason for idleness."""

    def __init__(self, client: InstanceClient, name: str, version: str) -> None:
        self._client = client
        self._name = name
        self._version = version
        self._warning: str | None = None

    async def await_listed(self) -> None:
        """Wait briefly for the catalog to show that the first heartbeat was heard."""
        for pause_seconds in _FIRST_PAUSES_SECONDS:
            await asyncio.sleep(pause_seconds)
            if await self._look() or self._warning:
                return

    async def keep_watching(self) -> NoReturn:
        with suppress(PieceworkError):
            if not (await self._client.account()).admitted:
                log.warning("%s", NOT_ADMITTED.format(name=self._name))
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._look()

    async def _look(self) -> bool:
        try:
            listing = await self._client.listing(self._name)
        except Unauthenticated:
            raise  # The key is revoked. NATS would not say so until the credentials expire.
        except PieceworkError:
            return False
        warning = self._reason_for_idleness(listing)
        if warning and warning != self._warning:
            log.warning("%s", warning)
        self._warning = warning
        return listing.available

    def _reason_for_idleness(self, listing: Listing) -> str | None:
        if listing.version != self._version:
            return (
                f"This is {self._name} {self._version}, but the current version is "
                f"{listing.version}. No new task will come here."
            )
        if listing.status == "paused":
            return f"{self._name} is paused. To get work, run: piecework agents resume {self._name}"
        return None
