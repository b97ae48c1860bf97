"""The outputs that a listing's page shows: those that its examples gave, or else its seller's."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.catalog.versions import Version
from piecework.server.db.tables.market import example_outputs
from piecework_schemas import limits, wire
from piecework_schemas.listings import ExampleResult
from piecework_schemas.presentation import ShownExample


async def store(
    connection: AsyncConnection, version: Version, results: Iterable[ExampleResult], now: datetime
) -> None:
    """An example that has failed loses its earlier output, which is no longer what it gives."""
    for result in results:
        key = {
            "version_id": version.id,
            "capability_id": result.capability,
            "example": result.example,
        }
        output = wire.encode(result.output)
        if result.status == "passed" and len(output) <= limits.EXAMPLE_OUTPUT_BYTES:
            values = {"output": output, "produced_at": now}
            row = insert(example_outputs).values(**key, **values)
            await connection.execute(
                row.on_conflict_do_update(index_elements=list(key), set_=values)
            )
        else:
            await connection.execute(delete(example_outputs).filter_by(**key))


async def shown(
    connection: AsyncConnection, version: Version, capability_id: str
) -> list[ShownExample]:
    query = select(example_outputs).filter_by(version_id=version.id, capability_id=capability_id)
    produced = {row.example: row for row in await connection.execute(query)}
    examples = []
    for index, example in enumerate(version.offers[capability_id].capability.examples):
        row = produced.get(index)
        if output := wire.load(row.output, dict[str, Any]) if row else example.output:
            examples.append(
                ShownExample(
                    capability=capability_id,
                    input=example.input,
                    output=output,
                    produced_at=row.produced_at if row else None,
                )
            )
    return examples
