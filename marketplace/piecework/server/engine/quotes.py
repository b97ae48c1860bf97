"""Quotes. A quote stores its plan, so that accepting it runs exactly what the customer saw."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from math import ceil

from msgspec.structs import replace
from sqlalchemy import delete, exists, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.db.tables.tasks import quotes, tasks
from piecework.server.engine.planner.drafts import Draft, Proposal
from piecework.server.engine.planner.selection import Choice
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.explanations import verdicts
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    InvalidRequest,
    NoAgentAvailable,
    NotFound,
    QuoteExpired,
    QuoteStale,
    RateLimited,
    quoted,
)
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.quotes import Quote, QuotedStep
from piecework_schemas.requests import TaskRequest

#: An expired quote is kept for a while, so that its customer is told "expired", not "unknown".
_KEPT_AFTER_EXPIRY = timedelta(hours=1)

_IS_ACCEPTED = exists().where(tasks.c.quote_id == quotes.c.id)
_ITS_TASK = select(tasks.c.id).where(tasks.c.quote_id == quotes.c.id).scalar_subquery()

ACCEPTED_ALREADY = "This quote has been accepted already. To pay again, ask for a new one."
CALLS_GONE = "The subscribed or free calls in this quote are used up. Ask for a new one."


async def offer(
    connection: AsyncConnection, account_id: str, draft: Draft, now: datetime, seconds: float
) -> Quote:
    proposal, steps = draft.proposal, [_quoted(choice) for choice in draft.choices]
    quote = Quote(
        id=new_id("quote", now),
        expected=expected_cost(draft),
        ceiling=proposal.ceiling,
        expected_seconds=_critical_path(steps),
        expires_at=now + timedelta(seconds=seconds),
        steps=steps,
    )
    proposal.quote = quote
    row = {"id": quote.id, "account_id": account_id, "expires_at": quote.expires_at}
    await _require_room(connection, account_id, now)
    await connection.execute(insert(quotes).values(**row, proposal=wire.encode(proposal)))
    return quote


def expected_cost(draft: Draft) -> Money:
    usual = sum(_quoted(choice).expected for choice in draft.choices)
    return Money(min(usual, draft.proposal.ceiling))


async def _require_room(connection: AsyncConnection, account_id: str, now: datetime) -> None:
    size = func.coalesce(func.sum(func.octet_length(quotes.c.proposal)), 0)
    standing = select(func.count(), size, func.min(quotes.c.expires_at)).where(
        quotes.c.account_id == account_id, quotes.c.expires_at > now, ~_IS_ACCEPTED
    )
    count, size_bytes, first_expiry = (await connection.execute(standing)).one()
    if count >= limits.QUOTES_PER_ACCOUNT or size_bytes >= limits.QUOTED_BYTES_PER_ACCOUNT:
        raise RateLimited(
            f"This account has {count:,} open quotes of {size_bytes:,} bytes, which is its limit. "
            "Accept some, or wait until they expire.",
            ceil((first_expiry - now).total_seconds()),
        )


async def proposal_of(
    connection: AsyncConnection, account_id: str, request: TaskRequest, now: datetime
) -> Proposal:
    if replace(request, prefer=request.preference) != TaskRequest(
        quote=request.quote, prefer="balanced", metadata=request.metadata
    ):
        raise InvalidRequest(
            "A quote fixes its input and options. Send quote and nothing else, apart from metadata."
        )
    query = select(quotes, _ITS_TASK.label("task_id")).where(
        quotes.c.id == request.quote, quotes.c.account_id == account_id
    )
    if not (row := (await connection.execute(query)).first()):
        raise NotFound(f"This account has no quote {quoted(request.quote or '')}.")
    if row.task_id:
        raise QuoteStale(f"{ACCEPTED_ALREADY} Its task is {row.task_id}.")
    if row.expires_at <= now:
        raise QuoteExpired(f"This quote expired at {row.expires_at:%FT%TZ}. Ask for a new one.")
    proposal = wire.load(row.proposal, Proposal)
    proposal.request = proposal.request.labelled(request.metadata)
    return proposal


def as_draft(
    proposal: Proposal, account_id: str, catalog: Catalog, availability: Availability
) -> Draft:
    """The quoted task, provided that every agent in it is still listed unchanged, and wanted."""
    versions = catalog.all_current(proposal.version_ids())
    for step in proposal.steps:
        if step.is_version_pinned:
            versions |= _still_pinnable(catalog, step.candidates, account_id)
    lists = RoutingConstraints(customer_id="", deny=proposal.request.deny)
    for step in proposal.steps:
        if any(id not in versions or versions[id].listing.is_stopped for id in step.candidates):
            raise QuoteStale(
                f'An agent for "{step.capability}" has been changed or withdrawn since this '
                "quote. Ask for a new one."
            )
        if any(
            lists.list_exclusion(versions[id].offers[step.capability]) for id in step.candidates
        ):
            raise QuoteStale(
                f'You have blocked an agent for "{step.capability}" since this quote. Ask for a '
                "new one."
            )
        if all(availability.of_version(versions[id]) is Capacity.ABSENT for id in step.candidates):
            raise NoAgentAvailable(f'No quoted agent for "{step.capability}" is running now.', 5)
    return Draft(proposal, [], versions)


def _still_pinnable(catalog: Catalog, ids: Iterable[str], account_id: str) -> dict[str, Version]:
    return {
        id: version
        for id, version in catalog.all_callable(ids).items()
        if catalog.named(version.listing.name).may_be_pinned_by(account_id)
    }


async def clear_expired(connection: AsyncConnection, now: datetime) -> None:
    await connection.execute(delete(quotes).where(quotes.c.expires_at < now - _KEPT_AFTER_EXPIRY))


def _quoted(choice: Choice) -> QuotedStep:
    plan = choice.plan
    by_version = {entry.offer.version_id: entry for entry in choice.ranked}
    first, *others = (by_version[id] for id in plan.candidates)
    cost = first.estimate.cost + (others[0].estimate.cost if plan.must_agree else 0)
    return QuotedStep(
        name=plan.name,
        capability=plan.capability,
        depends_on=plan.depends_on,
        agent=first.offer.listing,
        version=first.offer.version,
        fallbacks=[entry.offer.listing for entry in others],
        runs=plan.runs,
        expected=Money(cost * plan.runs),
        ceiling=Money(plan.ceiling * plan.runs),
        expected_seconds=round(first.estimate.seconds, 3),
        considered=verdicts(plan.ranking) if plan.ranking else [],
    )


def _critical_path(steps: list[QuotedStep]) -> float:
    ends: dict[str, float] = {}
    for step in steps:
        start = max((ends[name] for name in step.depends_on), default=0.0)
        ends[step.name] = start + step.expected_seconds
    return round(max(ends.values()), 3)
