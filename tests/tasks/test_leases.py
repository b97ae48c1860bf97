"""When one process may take another's tasks."""

import asyncio

from piecework.server.db.database import reachable
from piecework.server.engine import leases
from tests.harness import eventually, never


async def test_after_an_outage_of_the_database_the_others_may_renew_first(
    deployment, sql, market, seller, customer
):
    await seller.sell(never, timeout_seconds=60)
    task, mine = await customer.task(wait=1), leases.Lease("mine", seconds=0.5)
    await market.stop()

    async def renew_and_adopt():
        async with database.connection() as connection:
            await mine.renew(connection)
            return [row.id for row in await leases.adopt(connection, "mine", mine.horizon, None)]

    async with reachable(deployment.database_url) as database:
        await sql.execute("INSERT INTO leases VALUES ('other', 'infinity')")
        await sql.execute("UPDATE tasks SET owner = 'other'")
        assert await renew_and_adopt() == []

        await sql.execute("UPDATE leases SET expires_at = now() WHERE process_id = 'other'")
        await asyncio.sleep(0.5)

        assert await renew_and_adopt() == []
        assert await eventually(renew_and_adopt) == [task["id"]]
