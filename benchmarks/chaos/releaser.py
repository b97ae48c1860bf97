"""A seller who keeps releasing and rolling back while the load runs, broken versions included."""

import asyncio
from contextlib import suppress
from random import Random
from typing import NoReturn

from benchmarks.chaos.clients import Client
from benchmarks.chaos.observations import Observations
from benchmarks.chaos.tariff import BROKEN_VERSION, RELEASER, SOUND_VERSIONS
from piecework_schemas.errors import PieceworkError

LISTING = f"/v1/agents/{RELEASER}/agent"
_PAUSE_SECONDS = 2


class Releaser:
    def __init__(self, client: Client, observations: Observations, random: Random) -> None:
        self._client = client
        self._observations = observations
        self._random = random

    async def keep_releasing(self, *, is_calm: bool) -> NoReturn:
        versions = SOUND_VERSIONS if is_calm else (BROKEN_VERSION, *SOUND_VERSIONS * 2)
        while True:
            await self.release(self._random.choice(versions))
            await asyncio.sleep(_PAUSE_SECONDS)

    async def release(self, version: str) -> bool:
        """Whether it was acknowledged."""
        way = "promote" if version == SOUND_VERSIONS[-1] else "rollback"
        with suppress(PieceworkError):
            await self._client.post(f"{LISTING}/{way}", {"version": version})
            self._observations.releases.append(version)
            return True
        return False
