"""Regressions: whether a new version fails the steps that the last one did not.

The evidence is the attempts that are stored anyway. A step that falls back gives both versions the
same input, so an input that neither can handle counts against neither.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Row, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.catalog.versions import Version
from piecework.server.db.tables.tasks import attempts, tasks
from piecework.server.engine.executor.stand_ins import VERSION_FAILURES
from piecework.server.tasks.probes import PLATFORM_ID

_LEAST_FAILURES = 3
#: A customer is affected if this share of their latest steps failed.
_AFFECTED_FROM, _STEPS_PER_CUSTOMER = 0.25, 20
_AFFECTED_CUSTOMERS, _AFFECTED_SHARE = 2, 0.2
#: Where the last version could not be asked, as after effects, its own record stands in.
_RELIABLE_FROM = 0.9
_SELLERS_ATTEMPTS, _LISTINGS_ATTEMPTS = 50_000, 2_000

_Attempt = Row[*tuple[Any, ...]]


class _Step(NamedTuple):
    customer_id: str
    #: The new version's last outcome.
    outcome: str
    is_regression: bool
    #: Whether the last version was given the same input, and did it.
    is_redone: bool


async def find_regression(connection: AsyncConnection, new: Version, last: Version) -> str | None:
    """Why the new version should be rolled back, in words for its seller; or None."""
    by_capability: defaultdict[str, list[_Attempt]] = defaultdict(list)
    for attempt in await _latest_attempts(connection, new, last):
        by_capability[attempt.capability_id].append(attempt)
    for id, seen in by_capability.items():
        if id in new.offers and id in last.offers:
            steps = _steps_of(new, seen)
            is_only_customer = len({each.account_id for each in seen}) == 1
            if _affects_its_only_customer(steps) if is_only_customer else _affects_many(steps):
                return _explained(steps, id, last)
    return None


async def _latest_attempts(
    connection: AsyncConnection, new: Version, last: Version
) -> Sequence[_Attempt]:
    row = attempts.c
    sellers = (
        select(row.id, row.task_id, row.step_id, row.version_id, row.capability_id)
        .add_columns(row.outcome, row.started_at)
        .where(row.seller_number == func.number_of(new.listing.seller_id))
        .order_by(row.uuid.desc())
        .limit(_SELLERS_ATTEMPTS)
        .subquery()
    )
    query = (
        select(sellers, tasks.c.account_id)
        .join(tasks, tasks.c.id == sellers.c.task_id)
        .where(sellers.c.version_id.in_([new.id, last.id]), tasks.c.account_id != PLATFORM_ID)
        .where(sellers.c.outcome.in_([*VERSION_FAILURES, "verified"]))
        .order_by(sellers.c.id.desc())
        .limit(_LISTINGS_ATTEMPTS)
    )
    return (await connection.execute(query)).all()


def _steps_of(new: Version, newest_first: list[_Attempt]) -> list[_Step]:
    """The steps that the new version has had since its release, newest first."""
    since = new.record.canary_at or new.record.live_at or new.published_at
    of_new: dict[str, _Attempt] = {}
    last_verified: dict[str, bool] = {}
    for attempt in newest_first:
        if attempt.version_id != new.id:
            last_verified.setdefault(attempt.step_id, attempt.outcome == "verified")
        elif attempt.started_at >= since:
            of_new.setdefault(attempt.step_id, attempt)
    is_reliable = _share(last_verified.values()) >= _RELIABLE_FROM

    def as_step(attempt: _Attempt) -> _Step:
        has_effects = bool(new.offers[attempt.capability_id].capability.effects)
        presumed = has_effects and is_reliable and attempt.outcome != "invalid_input"
        has_failed = attempt.outcome in VERSION_FAILURES
        verified = last_verified.get(attempt.step_id)
        is_regression = has_failed and (presumed if verified is None else verified)
        return _Step(attempt.account_id, attempt.outcome, is_regression, bool(verified))

    return [as_step(each) for each in of_new.values()]


def _affects_many(steps: list[_Step]) -> bool:
    by_customer: defaultdict[str, list[bool]] = defaultdict(list)
    for step in steps:
        if len(latest := by_customer[step.customer_id]) < _STEPS_PER_CUSTOMER:
            latest.append(step.is_regression)
    affected = [latest for latest in by_customer.values() if _share(latest) >= _AFFECTED_FROM]
    return (
        len(affected) >= max(_AFFECTED_CUSTOMERS, _AFFECTED_SHARE * len(by_customer))
        and sum(map(sum, affected)) >= _LEAST_FAILURES
    )


def _affects_its_only_customer(steps: list[_Step]) -> bool:
    """One customer's inputs may be at fault, so only those that the last version did count."""
    latest = [
        step.is_regression and step.is_redone and step.outcome != "invalid_input"
        for step in steps[:_STEPS_PER_CUSTOMER]
    ]
    return sum(latest) >= _LEAST_FAILURES and _share(latest) >= _AFFECTED_FROM


def _share(flags: Iterable[bool]) -> float:
    counts = Counter(flags)
    return counts[True] / (counts.total() or 1)


def _explained(steps: list[_Step], capability_id: str, last: Version) -> str:
    outcomes = Counter(step.outcome for step in steps if step.is_regression)
    kinds = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    return (
        f'It failed {outcomes.total()} of {len(steps)} steps of "{capability_id}" ({kinds}) where '
        f"{last.manifest.version} did not. The listing's failed attempts have the details."
    )
