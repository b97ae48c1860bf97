"""The queue of proposed fields: approving, merging and rejecting."""

from piecework.server.market import proposals, reviews
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, go_to, show
from piecework.server.web.visits import Visit
from piecework_schemas.equivalence import difference
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, quoted
from piecework_schemas.fields import Deprecation, Rejection
from piecework_schemas.imports import Approvals

_PROPOSALS = 25
_BATCHES = 10
_QUEUE = "/operate/fields"
_PROPOSAL = f"{_QUEUE}/{{name:str}}"


@page(_QUEUE, "operator")
async def queue_page(visit: Visit) -> View:
    market, proposer = visit.market, visit.query_params.get("proposer") or None
    await market.mirror.refresh()
    queue = await proposals.queue(
        market.dictionary, market.models.embedder, visit.caller, visit.page_of(_PROPOSALS), proposer
    )
    batches = reviews.batches(market.dictionary, visit.caller)
    batches = [batch for batch in batches if proposer in (None, batch.proposer)]
    return await show(
        visit,
        "operating/fields.html",
        queue=queue,
        proposer=proposer,
        waiting=sum(len(batch.names) for batch in batches),
        batches=[batch for batch in batches[:_BATCHES] if batch.names[1:]],
    )


@action(_QUEUE, "operator")
async def approve_chosen(visit: Visit) -> View:
    if not (names := visit.posted.read(Approvals, names=visit.posted.all("names")).names):
        raise InvalidRequest("Tick the proposals to approve.")
    async with reviews.editing(visit.market, visit.caller) as edition:
        for name in names:
            edition.approve(name)
    return go_back(visit, _approved(len(names)))


@action("/operate/field-batches", "operator")
async def approve_batch(visit: Visit) -> View:
    """A batch is named by its moment, so nothing that was proposed since is approved unseen."""
    async with reviews.editing(visit.market, visit.caller) as edition:
        batch = _posted_batch(visit)
        for name in batch.names:
            edition.approve(name)
    return go_back(visit, _approved(len(batch.names)))


@page(_PROPOSAL, "operator")
async def proposal_page(visit: Visit, name: str) -> View:
    market, dictionary = visit.market, visit.market.dictionary
    await market.mirror.refresh()
    if not (entry := dictionary.entry(name)) or entry.field.status != "proposed":
        raise NotFound(f"No proposal for {quoted(name)} is waiting. It may have been decided.")
    [proposal] = await proposals.for_review(
        [entry], dictionary, market.models.embedder, visit.caller
    )
    near = (dictionary.entry(each.name) for each in proposal.near_duplicates)
    others = {each.name: each.field for each in near if each}
    differences = {other.name: difference(proposal, other) for other in others.values()}
    return await show(
        visit, "operating/proposal.html", proposal=proposal, others=others, differences=differences
    )


@action(f"{_PROPOSAL}/approve", "operator")
async def approve_field(visit: Visit, name: str) -> View:
    async with reviews.editing(visit.market, visit.caller) as edition:
        edition.approve(name)
    return go_to(visit, _QUEUE, f"{name} is in the dictionary.")


@action(f"{_PROPOSAL}/merge", "operator")
async def merge_field(visit: Visit, name: str) -> View:
    asked = visit.posted.read(Deprecation, "replaced_by")
    async with reviews.editing(visit.market, visit.caller) as edition:
        merged = reviews.merge(edition, name, asked)
    return go_to(visit, _QUEUE, f"{name} now stands for {merged.replaced_by}.")


@action(f"{_PROPOSAL}/reject", "operator")
async def reject_field(visit: Visit, name: str) -> View:
    asked = visit.posted.read(Rejection, "reason")
    async with reviews.editing(visit.market, visit.caller) as edition:
        edition.reject(name, asked.reason)
    return go_to(visit, _QUEUE, f"{name} is rejected. Its proposer can read your reason.")


def _posted_batch(visit: Visit) -> reviews.Batch:
    wanted = visit.posted["proposer"], visit.posted["proposed_at"]
    for batch in reviews.batches(visit.market.dictionary, visit.caller):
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
