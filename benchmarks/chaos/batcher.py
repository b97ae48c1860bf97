"""A customer whose tasks the marketplace orders for it: one batch after another."""

import asyncio
from contextlib import suppress
from typing import Any, NoReturn

from benchmarks.chaos.clients import Client
from benchmarks.chaos.observations import Batch, Observations
from benchmarks.chaos.processes import comes_true
from benchmarks.chaos.tariff import BASES, STEADY
from piecework_schemas.errors import PieceworkError
from piecework_schemas.money import Money

#: Of the other customers' orders.
_ORDERS_A_BATCH = 1_500
_PAUSE_SECONDS = 0.5
_ACTIVE = ("running", "cancelling")


class Batcher:
    def __init__(self, client: Client, observations: Observations, rows: int) -> None:
        self._client = client
        self._observations = observations
        self._rows = rows

    async def keep_ordering(self) -> NoReturn:
        """Every other batch has a cap that covers only a part of its rows."""
        told = self._observations
        while True:
            if (number := len(told.batches)) > 1 + len(told.orders) // _ORDERS_A_BATCH:
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            cap = BASES[STEADY] * (self._rows // 2 if number % 2 else self._rows * 3)
            told.batches.append(batch := Batch(f"batch-{number}", cap))
            await self._create(batch)

    async def read_results(self) -> None:
        for batch in self._observations.batches:
            await self._read(batch, await self._create(batch))

    async def _create(self, batch: Batch) -> str:
        """Under the same key it finds the batch again. Returns its id."""
        rows = [{"text": f"{batch.name} {number}"} for number in range(self._rows)]
        request = {"capability": "text.extend", "rows": rows, "max_price": str(Money(batch.cap))}
        while not batch.id:
            with suppress(PieceworkError):
                batch.id = (await self._client.post("/v1/batches", request, batch.name))["id"]
                break
            await asyncio.sleep(_PAUSE_SECONDS)
        return batch.id

    async def _read(self, batch: Batch, id: str) -> None:
        shown: dict[str, Any] = {}

        async def has_ended() -> bool:
            shown.update(await self._client.get(f"/v1/batches/{id}"))
            return shown["status"] not in _ACTIVE

        await comes_true(has_ended)
        batch.end = shown["reason"]["code"] if shown["reason"] else shown["status"]
        batch.spent = int(Money.parse(shown["spent"]))
        rows = await self._client.every(f"/v1/batches/{id}/rows")
        batch.results = {
            row["input"]["text"]: row["output"] for row in rows if row["status"] == "completed"
        }
