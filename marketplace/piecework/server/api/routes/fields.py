"""The field dictionary."""

from litestar import get, post
from litestar.params import FromPath

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, query
from piecework.server.market import proposals
from piecework.server.market.callers import Caller
from piecework.server.market.dictionary import Entry
from piecework.server.store.paging import by_name
from piecework_schemas.errors import InvalidRequest, NotFound
from piecework_schemas.fields import Field, FieldProposal
from piecework_schemas.pages import Page

_STATUSES = ["approved", "proposed"]


@get("/v1/fields", public=True, reads=[query("status", "", enum=_STATUSES), *PAGED])
async def list_fields(request: Call) -> Page[Field]:
    """Lists the dictionary. Only its author and the operator see a proposal."""
    if (status := request.query_params.get("status") or "approved") not in _STATUSES:
        raise InvalidRequest(f"status must be {' or '.join(_STATUSES)}.")
    entries = (
        entry
        for entry in request.market.dictionary.entries()
        if entry.field.status == status and _may_see(request.user, entry)
    )
    return by_name(entries, lambda entry: entry.name, request.window(), lambda entry: entry.field)


@get("/v1/fields/{name:str}", public=True)
async def get_field(request: Call, name: FromPath[str]) -> Field:
    """A field, by its name or an alias."""
    dictionary = request.market.dictionary
    if not dictionary.find(name):
        await request.market.mirror.refresh()
    entry = dictionary.find(name) or dictionary.entry(name)
    if not entry or not _may_see(request.user, entry):
        raise NotFound(dictionary.explain_unknown(name))
    return entry.field


@post("/v1/fields", takes=FieldProposal)
async def propose_field(request: Call) -> Field:
    """Proposes a field. Manifests may use it once the operator has approved it."""
    market, proposal = request.market, await request.read_document(FieldProposal, InvalidRequest)
    async with market.mirror.change() as change:
        now = market.clock.now()
        return await proposals.propose(change, market.dictionary, request.caller, proposal, now)


@post("/v1/fields/{name:str}/approve", status_code=200)
async def approve_field(request: Call, name: FromPath[str]) -> Field:
    """Approves a proposal. For the operator."""
    async with request.market.mirror.change() as change:
        return await proposals.approve(change, request.market.dictionary, request.caller, name)


def _may_see(caller: Caller | None, entry: Entry) -> bool:
    if entry.field.status == "approved":
        return True
    return caller is not None and (caller.operator or caller.account_id == entry.proposed_by)


ROUTES = (list_fields, get_field, propose_field, approve_field)
