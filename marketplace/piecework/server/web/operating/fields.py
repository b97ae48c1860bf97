"""The queue of proposed fields: approving, merging and rejecting."""

from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.fields import Deprecation, Rejection, difference
from piecework_schemas.imports import Approvals
from piecework_schemas.opportunities import Promotion

_PROPOSALS = 25
_COMMON = "/operate/common-fields"
_QUEUE = "/operate/fields"
_PROPOSAL = f"{_QUEUE}/{{name:str}}"


@page(_QUEUE, "operator")
async def queue_page(request: WebRequest) -> View:
    market, proposer = request.market, request.query_params.get("proposer") or None
    queue = await market.proposals.queue(request.caller, request.page_of(_PROPOSALS), proposer)
    waiting = market.field_reviews.waiting(request.caller, proposer)
    return await render_page(
        request, "operating/fields.html", queue=queue, proposer=proposer, waiting=waiting
    )


@action(_QUEUE, "operator")
async def approve_chosen(request: WebRequest) -> View:
    if not (names := request.posted.read(Approvals, names=request.posted.all("names")).names):
        raise InvalidRequest("Tick the proposals to approve.")
    digests = {name: request.posted[f"digest-{name}"] or None for name in names}
    await request.market.field_reviews.approve(request.caller, digests)
    return redirect_back(request, _approved(len(names)))


@page(_COMMON, "operator")
async def common_page(request: WebRequest) -> View:
    found = await request.market.common_fields.page(request.caller, request.page_of(_PROPOSALS))
    return await render_page(request, "operating/common_fields.html", fields=found)


@action(f"{_COMMON}/{{name:str}}/promote", "operator")
async def promote_field(request: WebRequest, name: str) -> View:
    asked = request.posted.read(Promotion, "digest", "name", "description")
    field = await request.market.common_fields.promote(request.caller, name, asked)
    return redirect(request, _COMMON, f"{field.name} is in the dictionary. Its sellers are told.")


@page(_PROPOSAL, "operator")
async def proposal_page(request: WebRequest, name: str) -> View:
    dictionary = request.market.dictionary
    proposal = await request.market.proposals.waiting(request.caller, name)
    near = (dictionary.entry(each.name) for each in proposal.near_duplicates)
    others = {each.name: each.field for each in near if each}
    differences = {other.name: difference(proposal, other) for other in others.values()}
    return await render_page(
        request,
        "operating/proposal.html",
        proposal=proposal,
        others=others,
        differences=differences,
    )


@action(f"{_PROPOSAL}/approve", "operator")
async def approve_field(request: WebRequest, name: str) -> View:
    digests = {name: request.posted["digest"] or None}
    await request.market.field_reviews.approve(request.caller, digests)
    return redirect(request, _QUEUE, f"{name} is in the dictionary.")


@action(f"{_PROPOSAL}/merge", "operator")
async def merge_field(request: WebRequest, name: str) -> View:
    asked = request.posted.read(Deprecation, "replaced_by")
    digest = request.posted["digest"] or None
    merged = await request.market.field_reviews.merge(request.caller, name, asked, digest)
    return redirect(request, _QUEUE, f"{name} now stands for {merged.replaced_by}.")


@action(f"{_PROPOSAL}/reject", "operator")
async def reject_field(request: WebRequest, name: str) -> View:
    asked = request.posted.read(Rejection, "reason")
    async with request.market.field_reviews.editing(request.caller) as edit:
        edit.reject(name, asked.reason)
    return redirect(request, _QUEUE, f"{name} is rejected. Its proposer can read your reason.")


def _approved(count: int) -> str:
    return "1 field is approved." if count == 1 else f"{count:,} fields are approved."


ROUTES = (
    queue_page,
    approve_chosen,
    common_page,
    promote_field,
    proposal_page,
    approve_field,
    merge_field,
    reject_field,
)
