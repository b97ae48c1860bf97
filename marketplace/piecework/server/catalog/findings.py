"""Findings: every verdict on a listing's answer, whatever its source, with the attempts behind it.

Each piece of evidence is also queued, so that `tasks/accuracy.py` adds it to the records once.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import among
from piecework.server.db.tables.accuracy import findings
from piecework.server.db.tables.market import listings
from piecework.server.db.tables.opinions import case_results
from piecework.server.db.tables.tasks import tasks
from piecework_routing.accuracy.evidence import (
    AccuracyEvidence,
    Comparison,
    Finding,
    Retraction,
    Verdict,
)
from piecework_schemas import wire
from piecework_schemas.names import new_id

Statement = tuple[str, tuple[object, ...]]
#: A task's id, and the id of one of its attempts.
AttemptId = tuple[str, str]

_QUEUE = """
    INSERT INTO new_evidence (id, capability_id, evidence) VALUES ($1, $2, $3)
    ON CONFLICT DO NOTHING
"""
_RECORD = """
    INSERT INTO findings (id, capability_id, case_id, task_ids, attempt_ids, found_at,
                          listing_id, version_id, source, verdict, customer_id)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING
"""


class _Verdict(NamedTuple):
    listing_id: str
    version_id: str
    source: str
    verdict: Verdict | Literal["unresolved"]
    customer_id: str


class Mismatch(Struct, frozen=True, kw_only=True):
    """A finding against a listing."""

    id: str
    capability_id: str
    version_id: str
    source: str
    #: `wrong`, `doubtful`, or `unresolved` where two differed and nothing showed which was right.
    verdict: str
    customer_id: str
    case_id: str | None
    #: The trace's id and the attempt's id of each answer, as `Traces.attempt` takes them.
    attempts: list[tuple[str, str]]
    found_at: datetime


def id_for(evidence: AccuracyEvidence) -> str:
    return new_id("finding", datetime.fromtimestamp(evidence.at, UTC))


def statements(
    id: str, evidence: AccuracyEvidence, attempts: Sequence[AttemptId], case_id: str | None = None
) -> list[Statement]:
    ids = [task_id for task_id, _ in attempts], [attempt_id for _, attempt_id in attempts]
    common = id, evidence.capability_id, case_id, *ids, datetime.fromtimestamp(evidence.at, UTC)
    rows: list[Statement] = [(_RECORD, (*common, *verdict)) for verdict in _verdicts(evidence)]
    return [*rows, (_QUEUE, (id, evidence.capability_id, wire.encode(evidence)))]


async def add(
    connection: AsyncConnection,
    evidence: AccuracyEvidence,
    attempts: Sequence[AttemptId] = (),
    case_id: str | None = None,
) -> None:
    """Every process's records have it within about a second of the commit."""
    for statement, arguments in statements(id_for(evidence), evidence, attempts, case_id):
        await connection.exec_driver_sql(statement, arguments)


async def retract(connection: AsyncConnection, case_ids: Sequence[str], now: datetime) -> None:
    """Takes back every miss of these answer keys, which are about to be deleted."""
    asked = select(case_results.c.listing_id).where(among(case_results.c.case_id, case_ids))
    missed = delete(findings).where(
        findings.c.listing_id.in_(asked),
        findings.c.verdict != "right",
        among(findings.c.case_id, case_ids),
    )
    rows = missed.returning(*findings.c["capability_id", "listing_id"])
    for (capability_id, id), misses in Counter(await connection.execute(rows)).items():
        seller = await connection.execute(select(listings.c.account_id).filter_by(id=id))
        retraction = Retraction(
            capability_id=capability_id,
            listing_id=id,
            seller_id=seller.scalar_one(),
            version_id="",
            at=now.timestamp(),
            misses=misses,
        )
        await add(connection, retraction)


async def against(connection: AsyncConnection, listing_id: str, limit: int) -> list[Mismatch]:
    """The latest first."""
    query = select(findings).where(
        findings.c.listing_id == listing_id, findings.c.verdict != "right"
    )
    rows = (await connection.execute(query.order_by(findings.c.id.desc()).limit(limit))).all()
    named = among(tasks.c.id, [id for row in rows for id in row.task_ids])
    found = await connection.execute(select(tasks.c.id, tasks.c.trace_id).where(named))
    traces = {task.id: task.trace_id for task in found}
    return [
        Mismatch(
            **{
                name: row._mapping[name]
                for name in Mismatch.__struct_fields__
                if name in findings.c
            },
            attempts=list(zip(map(traces.__getitem__, row.task_ids), row.attempt_ids, strict=True)),
        )
        for row in rows
    ]


def _verdicts(seen: AccuracyEvidence) -> Iterator[_Verdict]:
    if isinstance(seen, Finding):
        verdict: Verdict = "right" if seen.right else "wrong"
        yield _Verdict(seen.listing_id, seen.version_id, seen.source, verdict, seen.customer_id)
    elif isinstance(seen, Comparison):
        for entry in seen.entries:
            if entry.mark or seen.is_unresolved:
                yield _Verdict(
                    entry.listing_id,
                    entry.version_id,
                    "agreement",
                    entry.mark.verdict if entry.mark else "unresolved",
                    seen.customer_id,
                )
