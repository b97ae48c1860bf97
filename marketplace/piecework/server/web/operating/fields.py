"""The queue of proposed fields: approving, merging and rejecting."""

from piecework.server.oversight import field_reviews
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.fields import Deprecation, Rejection, difference
from piecework_schemas.imports import Approvals

_PROPOSALS = 25
_BATCHES = 10
_QUEUE = "/operate/fields"
_PROPOSAL = f"{_QUEUE}/{{name:str}}"


@page(_QUEUE, "operator")
async def queue_page(request: WebRequest) -> View:
    market, proposer = request.market, request.query_params.get("proposer") or None
    queue = await market.proposals.queue(request.caller, request.page_of(_PROPOSALS), proposer)
    batches = market.field_reviews.batches(request.caller)
    batches = [batch for batch in batches if proposer in (None, batch.proposer)]
    return await render_page(
        request,
        "operating/fields.html",
        queue=queue,
        proposer=proposer,
        waiting=sum(len(batch.names) for batch in batches),
        batches=[batch for batch in batches[:_BATCHES] if batch.names[1:]],
    )


@action(_QUEUE, "operator")
async def approve_chosen(request: WebRequest) -> View:
    if not (names := request.posted.read(Approvals, names=request.posted.all("names")).names):
        raise InvalidRequest("Tick the proposals to approve.")
    async with request.market.field_reviews.editing(request.caller) as edit:
        for name in names:
            edit.approve(name)
    return redirect_back(request, _approved(len(names)))


@action("/operate/field-batches", "operator")
async def approve_batch(request: WebRequest) -> View:
    """A batch is identified by its time, so later proposals are not approved unseen."""
    async with request.market.field_reviews.editing(request.caller) as edit:
        batch = _posted_batch(request)
        for name in batch.names:
            edit.approve(name)
    return redirect_back(request, _approved(len(batch.names)))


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
    async with request.market.field_reviews.editing(request.caller) as edit:
        edit.approve(name)
    return redirect(request, _QUEUE, f"{name} is in the dictionary.")


@action(f"{_PROPOSAL}/merge", "operator")
async def merge_field(request: WebRequest, name: str) -> View:
    asked = request.posted.read(Deprecation, "replaced_by")
    merged = await request.market.field_reviews.merge(request.caller, name, asked)
    return redirect(request, _QUEUE, f"{name} now stands for {merged.replaced_by}.")


@action(f"{_PROPOSAL}/reject", "operator")
async def reject_field(request: WebRequest, name: str) -> View:
    asked = request.posted.read(Rejection, "reason")
    async with request.market.field_reviews.editing(request.caller) as edit:
        edit.reject(name, asked.reason)
    return redirect(request, _QUEUE, f"{name} is rejected. Its proposer can read your reason.")


def _posted_batch(request: WebRequest) -> field_reviews.ProposalBatch:
    wanted = request.posted["proposer"], request.posted["proposed_at"]
    for batch in request.market.field_reviews.batches(request.caller):
        if (batch.proposer, batch.proposed_at.isoformat()) == wanted:
            return batch
    raise Conflict("None of those proposals is still waiting.")


def _approved(count: int) -> str:
    return "1 field is approved." if count == 1 else f"{count:,} fields are approved."


ROUTES = (
    queue_page,
    approve_chosen,
    approve_batch,
    proposal_page,
    approve_field,
    merge_field,
    reject_field,
)
