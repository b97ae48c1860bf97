"""Probes: unpaid tasks, by which the platform asks one version of a listing one input.

A probe is queued in the transaction of whoever wants it. `engine/prober.py` does the rest.
"""

from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.accuracy import probes
from piecework.server.tasks.queries import has_key
from piecework.server.tasks.state import Fields
from piecework_schemas import limits, wire
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Outcome

#: The owner of every probe's task. It has an empty wallet, and is not an account.
PLATFORM_ID = "account_platform"
#: Joins `probes` to `tasks`.
ITS_TASK = has_key(PLATFORM_ID, probes.c.id)

ProbeKind = Literal["agreement", "answer_key", "own_case", "example", "checker"]

_QUEUE = """
    INSERT INTO probes (id, kind, version_id, origin_id, probe, status, due_at, expires_at)
    SELECT $1, $2::text, $3::text, $4, $5, 'queued', now() + $6::interval, now() + $6 + $7::interval
    WHERE $8::integer IS NULL OR $8 > (
        SELECT count(*) FROM probes WHERE status <> 'answered' AND kind = $2 AND version_id = $3
    )
    ON CONFLICT DO NOTHING
"""


class Probe(Struct, frozen=True, omit_defaults=True):
    kind: ProbeKind
    version_id: str
    capability: str
    #: Valid already, and by the dictionary's field names.
    input: Fields
    #: Any JSON. It comes back with the answer, and the agent never sees it.
    context: Any = None
    #: The account that owns the files in the input.
    customer_id: str | None = None
    #: The task or the case that the input is a copy of. See `retention.withdraw_probes`.
    origin_id: str | None = None


class ProbeAnswer(Struct, frozen=True, kw_only=True):
    """How a probe's last attempt ended. A probe that was never sent is `unavailable`."""

    probe: Probe
    outcome: Outcome
    #: Set if it passed the rules.
    output: Fields | None = None
    #: Why there is no output, in words for the seller.
    diagnosis: str | None = None
    seconds: float = 0.0
    tool_calls: int = 0
    meters: dict[str, int] = {}
    task_id: str | None = None
    attempt_id: str | None = None


def statement(
    probe: Probe, now: datetime, delay_seconds: float = 0, *, most_waiting: int | None = None
) -> tuple[str, tuple[object, ...]]:
    """Queues the probe, as one of a task's `extra_statements`.

    It is dropped if its version has `most_waiting` of its kind to answer already.
    """
    columns = new_id("probe", now), probe.kind, probe.version_id, probe.origin_id
    times = timedelta(seconds=delay_seconds), timedelta(seconds=limits.PROBE_WAIT_SECONDS)
    return _QUEUE, (*columns, wire.encode(probe), *times, most_waiting)


async def enqueue(
    connection: AsyncConnection, probe: Probe, now: datetime, delay_seconds: float = 0
) -> None:
    await connection.exec_driver_sql(*statement(probe, now, delay_seconds))
