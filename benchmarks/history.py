"""Sound books of any size, written in SQL: a month of finished tasks, as the server stores them."""

import asyncio
import time
from datetime import UTC, datetime

import asyncpg
from sqlalchemy import text

from benchmarks.rig import Served
from piecework import Client
from piecework.server.db.database import reachable
from piecework_metering.statements import sums
from piecework_metering.statements.periods import Month, start_of

#: Accounts beside the one customer and the one developer, who have nine steps in ten.
_OTHER_ACCOUNTS = 1_000
#: The fee and the cut.
ENTRIES_PER_TASK = 2

#: Each task is a copy of a real one, so that rows have their true size. No two steps that follow
#: each other share a key, a capability and an agent, which is the worst case for the sums.
_STEPS = """
    CREATE TEMPORARY TABLE steps ON COMMIT DROP AS
    SELECT 'task_' || stamp AS task_id, 'step_' || stamp || '_1' AS id, stamp::uuid AS attempt,
           CASE WHEN n % 10 > 0 THEN $1 ELSE 'account_other_' || n / 10 % $6 END AS payer_id,
           CASE WHEN n % 10 > 0 THEN $2 ELSE 'account_other_' || n / 70 % $6 END AS payee_id,
           'key_' || md5((n % 11)::text) AS key_id, 'listing_' || md5((n % 7)::text) AS listing_id,
           'bench.capability_' || n % 13 AS capability_id, at,
           1000 AS base, n % 97 AS overage, (1000 + n % 97) * 1500 / 10000 AS cut
    FROM generate_series(0, $3 - 1) AS n,
         LATERAL (SELECT $4::timestamptz + ($5::timestamptz - $4) * (n::float / $3)) AS moment (at),
         LATERAL (SELECT to_hex((extract(epoch FROM at) * 1000)::bigint)) AS clock (ms),
         LATERAL (SELECT lpad(ms, 12, '0') || left(md5(n::text), 20)) AS ids (stamp)
"""
_ACCOUNTS = """
    INSERT INTO accounts (id, name, admitted, created_at)
    SELECT 'account_other_' || n, 'other-' || n, true, $2 FROM generate_series(0, $1 - 1) AS n
"""
_CREDITS = """
    SELECT grant_credit(('credit_' || id, id, 100000000, 'Benchmark', $1)::credits)
    FROM accounts WHERE name LIKE 'other-%'
"""
_RECORDS = """
    SELECT numbers_for(ARRAY(
        SELECT DISTINCT unnest(ARRAY[payer_id, payee_id, key_id, listing_id, capability_id])
        FROM steps
    ));

    CREATE TEMPORARY TABLE numbered ON COMMIT DROP AS
    SELECT steps.*, number_of(payer_id) AS payer, number_of(payee_id) AS payee,
           number_of(key_id) AS key, number_of(listing_id) AS listing,
           number_of(capability_id) AS capability
    FROM steps ORDER BY at;

    INSERT INTO payloads (month, task_id, attempt_uuid, input, output)
    SELECT month, numbered.task_id, CASE WHEN output IS NULL THEN attempt_uuid ELSE attempt END,
           input, output
    FROM numbered, (SELECT * FROM payloads ORDER BY task_id LIMIT 2) AS model;

    INSERT INTO task_rows (id, account_id, key_number, status, revision, payload_month, state,
                           created_at, finished_at)
    SELECT task_id, payer_id, key, status, revision, payload_month, state, at, at
    FROM numbered, (SELECT * FROM task_rows LIMIT 1) AS model;

    INSERT INTO attempt_rows (task_id, uuid, step_number, seller_number, version_number,
                              capability_number, outcome, elapsed_ms, tool_calls, charged,
                              started_at)
    SELECT numbered.task_id, attempt, 1, payee, version_number,
           capability, outcome, elapsed_ms, tool_calls, base + overage, at
    FROM numbered, (SELECT * FROM attempt_rows LIMIT 1) AS model;

    INSERT INTO charge_rows (entry_id, id, payer_number, payee_number, base, overage, cut,
                             charged_at, take_basis_points, key_number, listing_number,
                             capability_number)
    SELECT nextval('entries_id_seq'), id, payer, payee, base, overage, cut, at,
           1500, key, listing, capability
    FROM numbered;

    SELECT count(add_to_books(batch)) FROM (
        SELECT array_agg(
            (NULL, kind, id, payer_id, 'wallet', owner_id, book, amount, at)::entries ORDER BY id
        ) AS batch
        FROM steps, LATERAL (VALUES
            ('fee', payee_id, 'earnings', base + overage - cut), ('cut', 'platform', 'revenue', cut)
        ) AS part (kind, owner_id, book, amount)
        GROUP BY date_trunc('day', at) ORDER BY date_trunc('day', at)
    ) AS days;

    -- The sums of attempts go by time, and had passed these tasks' before they were written.
    UPDATE attempts_summed SET through = '';
    DELETE FROM attempt_sums;
"""
_ATTEMPTS_SUMMED = text("SELECT sum(attempts) FROM attempt_sums")
_CHARGED = text("SELECT sum(base + overage) FROM charges")


async def write(market: Served, entries: int) -> int:
    """This month's. Once the server has summed them, it returns all that has been charged."""
    with Client(market.url, market.customer_key) as customer:
        customer.call("text.count_words", {"text": "one two three"})
    started, month = time.perf_counter(), Month.at(datetime.now(UTC), "UTC")
    bounds = start_of(month.first_day, "UTC"), datetime.now(UTC)
    await _insert(market.database_url, entries, (market.customer_id, market.seller_id), bounds)
    async with (
        asyncio.timeout(3600),
        reachable(market.database_url) as database,
        database.connection() as connection,
    ):

        async def is_summed() -> bool:
            attempts = await connection.scalar(_ATTEMPTS_SUMMED) or 0
            return attempts >= entries // ENTRIES_PER_TASK and not await sums.read_watermark(
                connection
            )

        while not await is_summed():  # noqa: ASYNC110 - another process does the work
            await asyncio.sleep(0.2)
        await connection.exec_driver_sql("ANALYZE entry_sums, usage_sums, attempt_sums")
        await connection.exec_driver_sql("CHECKPOINT")
        charged = int(await connection.scalar(_CHARGED))
    print(f"Wrote and summed {entries:,} entries in {time.perf_counter() - started:.0f} s")
    return charged


async def _insert(
    database_url: str, entries: int, parties: tuple[str, str], month: tuple[datetime, datetime]
) -> None:
    connection = await asyncpg.connect(database_url)
    try:
        async with connection.transaction():
            await connection.execute(_ACCOUNTS, _OTHER_ACCOUNTS, month[0])
            await connection.execute(_CREDITS, month[0])
            await connection.execute(
                _STEPS, *parties, entries // ENTRIES_PER_TASK, *month, _OTHER_ACCOUNTS
            )
            await connection.execute(_RECORDS)
        await connection.execute("VACUUM ANALYZE")
    finally:
        await connection.close()
