"""A seller's pages for proposing fields and following the proposals."""

from typing import Any

from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import limits
from piecework_schemas.documents.reader import read_document
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.fields import FieldProposal

_ROWS = 10
_APPROVED_ROWS = 50
#: A schema of the largest size may treble as a form encodes it.
_FORM_BYTES = 4 * limits.SCHEMA_BYTES
_SCHEMAS: dict[str, dict[str, Any]] = {
    "Text": {"type": "string"},
    "Whole number": {"type": "integer"},
    "Number": {"type": "number"},
    "Yes or no": {"type": "boolean"},
    "Web address": {"type": "string", "format": "uri"},
    "Date": {"type": "string", "format": "date"},
    "List of texts": {"type": "array", "items": {"type": "string"}},
}


@page("/sell/fields")
async def proposals_page(request: WebRequest) -> View:
    market, caller, rows = request.market, request.caller, request.page_of(_ROWS)
    found = await market.proposals.queue(caller, rows, caller.account_name)
    types = [(title, title) for title in _SCHEMAS]
    return await render_page(request, "selling/fields.html", proposals=found, types=types)


@page("/sell/fields/approved")
async def approved_page(request: WebRequest) -> View:
    found = await request.market.proposals.approved(request.caller, request.page_of(_APPROVED_ROWS))
    return await render_page(request, "selling/fields_approved.html", fields=found)


@action("/sell/fields", most_bytes=_FORM_BYTES)
async def propose(request: WebRequest) -> View:
    """If the field has near-duplicates, they are shown first and the seller must confirm."""
    market, caller, form = request.market, request.caller, request.posted
    proposal = _proposal(form)
    if "anyway" not in form and not market.dictionary.find(proposal.name):
        checked = await market.proposals.submit(caller, proposal, dry_run=True)
        if checked.near_duplicates:
            return await render_page(
                request, "selling/near_duplicates.html", proposal=checked, typed=form
            )
    await market.proposals.submit(caller, proposal, dry_run=False)
    return redirect(
        request, "/sell/fields", f"{proposal.name} is proposed. The operator reviews it."
    )


@action("/sell/fields/{name:str}/withdraw")
async def withdraw(request: WebRequest, name: str) -> View:
    await request.market.proposals.withdraw(request.caller, name)
    return redirect(request, "/sell/fields", f"{name} is withdrawn.")


def _proposal(form: Form) -> FieldProposal:
    aliases = form["aliases"].replace(",", " ").split()
    schema = _schema(form["schema"]) if form["schema"] else _SCHEMAS.get(form["type"])
    return form.read(FieldProposal, "name", "description", "unit", aliases=aliases, schema=schema)


def _schema(text: str) -> dict[str, Any]:
    try:
        return read_document(text.encode(), dict[str, Any], InvalidRequest, syntax="json")
    except InvalidRequest as fault:
        raise InvalidRequest(f"schema: {fault.detail}") from None


ROUTES = (proposals_page, approved_page, propose, withdraw)
