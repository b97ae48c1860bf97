"""A seller's pages for their listings: the list, and each listing's health and tabs."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus
from typing import NamedTuple

from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.oversight import activity
from piecework.server.web.forms import Form
from piecework.server.web.health import ListingHealth, health_of
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.errors import InvalidRequest, NotFound, quoted
from piecework_schemas.imports import Secret, StoredCredential
from piecework_schemas.listings import Activity, Listing, Scores
from piecework_schemas.messages import Assignment, Failure, Success
from piecework_schemas.opportunities import Acceptance
from piecework_schemas.subscriptions import PlanRequest
from piecework_schemas.tasks import Outcome
from piecework_schemas.traces import AttemptSummary

LISTING = "/sell/listings/{name:str}"
_LISTINGS_PER_PAGE = 25
_ROWS, _FAILURES_SHOWN, _RANKINGS = 50, 5, 10
_SERIES: dict[str, tuple[Outcome, ...]] = {
    "Completed": ("verified",),
    "Rejected": activity.FAILURES["rejected"],
    "Errors": activity.FAILURES["errors"],
    "No answer": activity.FAILURES["unanswered"],
}


def own_listing_name(request: WebRequest, name: str) -> str:
    """The full ACCOUNT/NAME of one of the caller's listings."""
    return f"{request.caller.account_name}/{name}"


def listing_path(listing: str) -> str:
    return f"/sell/listings/{listing.partition('/')[2]}"


class ListingRow(NamedTuple):
    listing: Listing
    health: ListingHealth
    #: The scores of the capability that has had the most attempts.
    scores: Scores


@page("/sell/listings")
async def listings_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    account = await market.accounts.own(request.caller)
    drafts = await market.import_reviews.unpublished(caller)
    rows = by_name(
        own_versions(request),
        lambda v: v.listing.name,
        request.page_of(_LISTINGS_PER_PAGE),
        lambda v: listing_row(request, v),
    )
    return await render_page(
        request, "selling/listings.html", rows=rows, account=account, drafts=drafts
    )


def own_versions(request: WebRequest) -> Iterator[Version]:
    account_id = request.caller.account_id
    return (each for each in request.market.catalog.all() if each.listing.seller_id == account_id)


def listing_row(request: WebRequest, version: Version) -> ListingRow:
    listing = request.market.listings.view(request.caller, version)
    busiest = max(listing.scores.values(), key=lambda each: each.samples)
    return ListingRow(listing, health_of(request.market, version), busiest)


@page(LISTING)
async def overview_page(request: WebRequest, name: str) -> View:
    market, caller, listing = request.market, request.caller, own_listing_name(request, name)
    period = request.query_params.get("period") or "week"
    lately = await market.activity.over_time(caller, listing, period)
    failures = await market.activity.attempts(
        caller, listing, "failed", PageRequest(None, _FAILURES_SHOWN)
    )
    return await render_tab(
        request,
        name,
        "overview",
        activity=lately,
        outcomes=_outcome_series(lately),
        failures=failures.items,
        instances=await market.activity.instances(caller, listing, request.page_of(_ROWS)),
    )


@action(f"{LISTING}/pause")
async def pause(request: WebRequest, name: str) -> View:
    await request.market.listings.set_paused(
        request.caller, own_listing_name(request, name), paused=True
    )
    return redirect_back(request, f"{name} is paused.")


@action(f"{LISTING}/resume")
async def resume(request: WebRequest, name: str) -> View:
    await request.market.listings.set_paused(
        request.caller, own_listing_name(request, name), paused=False
    )
    return redirect_back(request, f"{name} is on sale again.")


@page(f"{LISTING}/attempts")
async def attempts_page(request: WebRequest, name: str) -> View:
    only, rows = request.query_params.get("only") or "all", request.page_of(_ROWS)
    found = await request.market.activity.attempts(
        request.caller, own_listing_name(request, name), only, rows
    )
    return await render_tab(request, name, "attempts", attempts=found, only=only)


@page(f"{LISTING}/attempts/{{trace_id:str}}/{{id:str}}")
async def attempt_page(request: WebRequest, name: str, trace_id: str, id: str) -> View:
    attempt = await request.market.traces.attempt(request.caller, trace_id, id)
    if attempt and attempt.agent == own_listing_name(request, name):
        log = (await request.market.traces.log(request.caller, id)).text
        is_imported = bool((await _current_version(request, name)).imported_by)
        return await render_page(
            request,
            "selling/attempt.html",
            name=name,
            attempt=attempt,
            log=log,
            messages={} if is_imported else _example_messages(attempt),
        )
    raise NotFound(f"This listing made no attempt {quoted(id)}.")


def _example_messages(attempt: AttemptSummary) -> dict[str, object]:
    """The wire format. Only the input and the output of an attempt's messages are stored."""
    assignment = Assignment(
        capability=attempt.capability,
        input={"FIELD": "VALUE"},
        task_id=attempt.task_id,
        step_id=attempt.step_id,
        attempt_id=attempt.id,
        deadline=attempt.started_at + timedelta(seconds=60),
        timeout_seconds=60,
        max_tool_calls=10,
    )
    return {
        "An assignment": assignment,
        "A result": Success({"FIELD": "VALUE"}),
        "A failure": Failure(message="Why there is no result", retryable=True),
    }


@page(f"{LISTING}/ranking")
async def ranking_page(request: WebRequest, name: str) -> View:
    rows = request.page_of(_RANKINGS)
    found = await request.market.listings.standings(
        request.caller, own_listing_name(request, name), rows
    )
    return await render_tab(request, name, "ranking", standings=found)


@page(f"{LISTING}/versions")
async def versions_of_page(request: WebRequest, name: str) -> View:
    current, rows = await _current_version(request, name), request.page_of(_ROWS)
    found = await request.market.listings.versions(request.caller, current, rows)
    return await render_tab(request, name, "versions", versions=found)


@page(f"{LISTING}/plans")
async def plans_page(request: WebRequest, name: str) -> View:
    listing = (await _current_version(request, name)).listing.name
    plans = await request.market.plans.on_sale(request.caller, listing)
    return await render_tab(request, name, "plans", plans=plans)


@action(f"{LISTING}/plans")
async def create_plan(request: WebRequest, name: str) -> View:
    market, form = request.market, request.posted
    calls, listing = (
        form.whole_number("included_calls"),
        (await _current_version(request, name)).listing.name,
    )
    asked = form.read(PlanRequest, "name", "price", agent=listing, included_calls=calls)
    await market.plans.create(request.caller, asked)
    return redirect_back(request, "The plan is on sale.")


@action("/sell/plans/{id:str}/retire")
async def retire_plan(request: WebRequest, id: str) -> View:
    await request.market.plans.retire(request.caller, id)
    return redirect_back(
        request, "The plan is retired. Its subscribers keep the months they have paid for."
    )


@page(f"{LISTING}/connection")
async def connection_page(request: WebRequest, name: str) -> View:
    return await render_tab(
        request, name, "connection", credential=await _credential(request, name)
    )


def posted_oauth_client(form: Form) -> dict[str, str] | None:
    names = ("client_id", "token_url", "scope", "audience")
    client = {name: form[name] for name in names if form[name]}
    if client and "client_id" not in client:
        raise InvalidRequest("client_id: an OAuth client needs its id.")
    return client or None


@action(f"{LISTING}/credential")
async def set_credential(request: WebRequest, name: str) -> View:
    secret = request.posted.read(Secret, "credential", oauth=posted_oauth_client(request.posted))
    await request.market.upstream_credentials.set(
        request.caller, own_listing_name(request, name), secret
    )
    return redirect_back(request, "The credential is saved.")


@action(f"{LISTING}/credential/remove")
async def remove_credential(request: WebRequest, name: str) -> View:
    await request.market.upstream_credentials.remove(
        request.caller, own_listing_name(request, name)
    )
    return redirect_back(request, "The credential is removed.")


@page(f"{LISTING}/opportunities")
async def opportunities_page(request: WebRequest, name: str) -> View:
    found = await request.market.opportunities.of(request.caller, own_listing_name(request, name))
    return await render_tab(request, name, "opportunities", opportunities=found)


@action(f"{LISTING}/opportunities")
async def accept_opportunities(request: WebRequest, name: str) -> View:
    if not (ticked := request.posted.all("accept")):
        raise InvalidRequest("Tick what to accept.")
    asked, listing = request.posted.read(Acceptance, accept=ticked), own_listing_name(request, name)
    await request.market.opportunities.accept(request.caller, listing, asked)
    return redirect_back(request, "It is accepted, and published as a new version.")


async def render_tab(request: WebRequest, name: str, tab: str, **values: object) -> View:
    market, version = request.market, await _current_version(request, name)
    listing, health = (
        market.listings.view(request.caller, version),
        health_of(market, version),
    )
    return await render_page(
        request,
        f"selling/listing_{tab}.html",
        HTTPStatus.OK,
        name=name,
        listing=listing,
        health=health,
        is_over_nats=version.manifest.is_over_nats,
        **values,
    )


async def _current_version(request: WebRequest, name: str) -> Version:
    return await request.market.listings.own(request.caller, own_listing_name(request, name))


async def _credential(request: WebRequest, name: str) -> StoredCredential | None:
    with suppress(NotFound):
        return await request.market.upstream_credentials.get(
            request.caller, own_listing_name(request, name)
        )
    return None


def _outcome_series(lately: Activity) -> dict[str, list[int]]:
    series = {
        label: [sum(each.outcomes.get(it, 0) for it in outcomes) for each in lately.stretches]
        for label, outcomes in _SERIES.items()
    }
    columns = zip(lately.stretches, *series.values(), strict=True)
    return series | {"Other": [stretch.attempts - sum(counts) for stretch, *counts in columns]}


ROUTES = (
    listings_page,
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
    opportunities_page,
    accept_opportunities,
)
