"""One listing, as its owner looks after it."""

from contextlib import suppress
from http import HTTPStatus

from piecework.server.billing import plans
from piecework.server.imports import credentials, standings
from piecework.server.market import activity, listing_access
from piecework.server.market.listing_views import versions_page
from piecework.server.market.publishing import own_listing
from piecework.server.market.versions import Version
from piecework.server.store.paging import Window
from piecework.server.tasks import traces
from piecework.server.web.routing import action, page
from piecework.server.web.selling.addresses import LISTING, own, page_of
from piecework.server.web.selling.health import health_of
from piecework.server.web.selling.phrases import in_form_words
from piecework.server.web.views import View, go_back, go_to, show
from piecework.server.web.visits import Visit
from piecework_schemas import limits
from piecework_schemas.activity import Activity
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.imports import ImportedListing, Secret, StoredCredential
from piecework_schemas.subscriptions import PlanRequest
from piecework_schemas.tasks import Outcome

_ROWS, _FAILURES_SHOWN, _RANKINGS = 50, 5, 10
_SERIES: dict[str, tuple[Outcome, ...]] = {
    "Verified": ("verified",),
    "Rejected": activity.FAILURES["rejected"],
    "Errors": activity.FAILURES["errors"],
    "No answer": activity.FAILURES["unanswered"],
}


@page(LISTING)
async def overview_page(visit: Visit, name: str) -> View:
    market, caller, listing = visit.market, visit.caller, own(visit, name)
    waiting = await _waiting_import(visit, name)
    if waiting and not market.catalog.find(listing):
        return await _show_waiting(visit, name, waiting)
    period = visit.query_params.get("period") or "week"
    lately = await activity.over_time(market, caller, listing, period)
    failures = await activity.attempts(
        market, caller, listing, "failed", Window(None, _FAILURES_SHOWN)
    )
    return await _show(
        visit,
        name,
        "overview",
        waiting=waiting,
        activity=lately,
        outcomes=_outcome_series(lately),
        failures=failures.items,
        instances=await activity.instances(market, caller, listing, visit.page_of(_ROWS)),
    )


@action(f"{LISTING}/pause")
async def pause(visit: Visit, name: str) -> View:
    await listing_access.set_paused(visit.market, visit.caller, own(visit, name), paused=True)
    return go_back(visit, f"{name} is paused.")


@action(f"{LISTING}/resume")
async def resume(visit: Visit, name: str) -> View:
    await listing_access.set_paused(visit.market, visit.caller, own(visit, name), paused=False)
    return go_back(visit, f"{name} is on sale again.")


@page(f"{LISTING}/attempts")
async def attempts_page(visit: Visit, name: str) -> View:
    only, rows = visit.query_params.get("only") or "all", visit.page_of(_ROWS)
    found = await activity.attempts(visit.market, visit.caller, own(visit, name), only, rows)
    return await _show(visit, name, "attempts", attempts=found, only=only)


@page(f"{LISTING}/attempts/{{trace_id:str}}/{{id:str}}")
async def attempt_page(visit: Visit, name: str, trace_id: str, id: str) -> View:
    attempt = await traces.attempt_in(visit.market.database, visit.caller, trace_id, id)
    if attempt and attempt.agent == own(visit, name):
        return await show(visit, "selling/attempt.html", name=name, attempt=attempt)
    raise NotFound(f"This listing made no attempt {quoted(id)}.")


@page(f"{LISTING}/ranking")
async def ranking_page(visit: Visit, name: str) -> View:
    rows = visit.page_of(_RANKINGS)
    found = await listing_access.standings(visit.market, visit.caller, own(visit, name), rows)
    return await _show(visit, name, "ranking", standings=found)


@page(f"{LISTING}/versions")
async def versions_of_page(visit: Visit, name: str) -> View:
    current, rows = await _current(visit, name), visit.page_of(_ROWS)
    async with visit.market.database.connection() as connection:
        found = await versions_page(connection, current, visit.caller, rows)
    return await _show(visit, name, "versions", versions=found)


@page(f"{LISTING}/plans")
async def plans_page(visit: Visit, name: str) -> View:
    market, listing = visit.market, (await _current(visit, name)).listing.name
    async with market.database.connection() as connection:
        rows = Window(None, limits.PLANS_PER_LISTING)
        found = await plans.page(connection, market.catalog, visit.caller, listing, rows)
    return await _show(visit, name, "plans", plans=found.items)


@action(f"{LISTING}/plans")
async def create_plan(visit: Visit, name: str) -> View:
    market, form = visit.market, visit.posted
    calls, listing = form.whole_number("included_calls"), (await _current(visit, name)).listing.name
    asked = form.read(PlanRequest, "name", "price", agent=listing, included_calls=calls)
    async with market.database.transaction() as connection:
        await plans.create(connection, market.catalog, visit.caller, asked, market.clock.now())
    return go_back(visit, "The plan is on sale.")


@action("/sell/plans/{id:str}/retire")
async def retire_plan(visit: Visit, id: str) -> View:
    async with visit.market.database.transaction() as connection:
        await plans.retire(connection, visit.caller, id, visit.market.clock.now())
    return go_back(
        visit, "The plan is retired. Its subscribers keep the months they have paid for."
    )


@page(f"{LISTING}/connection")
async def connection_page(visit: Visit, name: str) -> View:
    return await _show(visit, name, "connection", credential=await _credential(visit, name))


@action(f"{LISTING}/credential")
async def set_credential(visit: Visit, name: str) -> View:
    secret = visit.posted.read(Secret, "credential")
    await credentials.set_credential(visit.market, visit.caller, own(visit, name), secret)
    return go_back(visit, "The credential is saved.")


@action(f"{LISTING}/credential/remove")
async def remove_credential(visit: Visit, name: str) -> View:
    await credentials.remove_credential(visit.market, visit.caller, own(visit, name))
    return go_back(visit, "The credential is removed.")


@page(f"{LISTING}/import")
async def waiting_page(visit: Visit, name: str) -> View:
    if not (waiting := await _waiting_import(visit, name)):
        return go_to(visit, page_of((await _current(visit, name)).listing.name))
    return await _show_waiting(visit, name, waiting)


@action(f"{LISTING}/withdraw")
async def withdraw(visit: Visit, name: str) -> View:
    await standings.withdraw(visit.market, visit.caller, own(visit, name))
    return go_to(visit, "/sell/listings", "The import is withdrawn. Its proposed fields stay.")


async def _show(visit: Visit, name: str, tab: str, **values: object) -> View:
    market, version = visit.market, await _current(visit, name)
    listing, health = listing_access.view(market, visit.caller, version), health_of(market, version)
    return await show(
        visit,
        f"selling/listing_{tab}.html",
        HTTPStatus.OK,
        name=name,
        listing=listing,
        health=health,
        is_over_nats=version.manifest.is_over_nats,
        **values,
    )


async def _show_waiting(visit: Visit, name: str, waiting: ImportedListing) -> View:
    return await show(
        visit,
        "selling/waiting.html",
        name=name,
        waiting=waiting,
        problem=in_form_words(waiting.problem or ""),
        credential=await _credential(visit, name),
    )


async def _current(visit: Visit, name: str) -> Version:
    if not visit.market.catalog.find(own(visit, name)):
        await visit.market.mirror.refresh()
    return own_listing(visit.market.catalog, visit.caller, own(visit, name))


async def _waiting_import(visit: Visit, name: str) -> ImportedListing | None:
    with suppress(NotFound):
        latest = await standings.standing(visit.market, visit.caller, own(visit, name))
        return None if latest.status == "live" else latest
    return None


async def _credential(visit: Visit, name: str) -> StoredCredential | None:
    with suppress(NotFound):
        return await credentials.credential(visit.market, visit.caller, own(visit, name))
    return None


def _outcome_series(lately: Activity) -> dict[str, list[int]]:
    series = {
        label: [sum(each.outcomes.get(it, 0) for it in outcomes) for each in lately.stretches]
        for label, outcomes in _SERIES.items()
    }
    columns = zip(lately.stretches, *series.values(), strict=True)
    return series | {"Other": [stretch.attempts - sum(counts) for stretch, *counts in columns]}


ROUTES = (
    overview_page,
    pause,
    resume,
    attempts_page,
    attempt_page,
    ranking_page,
    versions_of_page,
    plans_page,
    create_plan,
    retire_plan,
    connection_page,
    set_credential,
    remove_credential,
    waiting_page,
    withdraw,
)
