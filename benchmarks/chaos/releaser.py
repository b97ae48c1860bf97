"""A seller who keeps releasing and rolling back while the load runs, broken versions included."""

import asyncio
from contextlib import suppress
from random import Random
from typing import NoReturn

from benchmarks.chaos.lines import Line
from benchmarks.chaos.tariff import BROKEN_VERSION, RELEASER, SOUND_VERSIONS
from benchmarks.chaos.testimony import Testimony
from piecework_schemas.errors import PieceworkError

LISTING = f"/v1/agents/{RELEASER}/agent"
_PAUSE_SECONDS = 2


class Releaser:
    def __init__(self, line: Line, testimony: Testimony, random: Random) -> None:
        self._line = line
        self._testimony = testimony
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
            await self._line.post(f"{LISTING}/{way}", {"version": version})
            self._testimony.releases.append(version)
            return True
        return False
