"""Routes for the field dictionary and its proposals."""

import asyncio
from typing import get_args

from litestar import Response, delete, get, patch, post
from litestar.params import FromPath

from piecework.rules.dictionary import require_valid_file
from piecework.server.dictionary import changes
from piecework.server.dictionary.dictionary import FieldEntry
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.request import ApiRequest, request_document
from piecework.server.http.responses import JsonResponse
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.fields import (
    Amendment,
    Deprecation,
    DictionaryFile,
    Field,
    FieldEvent,
    FieldProposal,
    FieldStatus,
    FieldUse,
    Import,
    Proposal,
    Rejection,
)
from piecework_schemas.imports import Approvals
from piecework_schemas.opportunities import CommonField, Promotion
from piecework_schemas.pages import Page

_FIELD = "/v1/fields/{name:str}"
_STATUSES = list(get_args(FieldStatus))
_STATUS = query("status", "`approved` by default.", enum=_STATUSES)
_PROPOSER = query("proposer", "Only those of the account with this name.")
_WORDS = query("q", "Words that the name, aliases or description must all have.")
_DIGEST = query("digest", "That of the proposal as it was read. Any other is then refused.")
_DRY_RUN = query("dry_run", "Says what would change, and changes nothing.", type="boolean")


@get("/v1/fields", public=True, reads=[_STATUS, _WORDS, *PAGED])
async def list_fields(request: ApiRequest) -> Page[Field]:
    """Lists the dictionary. Only its author and the operator see a proposal."""
    if (status := request.query_params.get("status") or "approved") not in _STATUSES:
        raise InvalidRequest(f"status must be one of: {', '.join(_STATUSES)}.")
    words = request.query_params.get(_WORDS.name, "")
    return await request.market.fields.page(request.user, status, words, request.page_request())


@get(_FIELD, public=True)
async def get_field(request: ApiRequest, name: FromPath[str]) -> Field:
    """A field, by its name or an alias."""
    return (await _entry(request, name)).field


@get(f"{_FIELD}/history", public=True, reads=PAGED)
async def list_field_history(request: ApiRequest, name: FromPath[str]) -> Page[FieldEvent]:
    """A field's audit trail, newest first. What preceded approval is its proposer's to see."""
    dictionary, window = request.market.dictionary, request.page_request()
    entry = dictionary.entry(name) or dictionary.find(name)
    events = await request.market.fields.history(
        request.user, entry.name if entry else name, window
    )
    if not events.items:
        await _entry(request, name)
    return events


@get(f"{_FIELD}/usage", public=True, reads=PAGED)
async def list_field_usage(request: ApiRequest, name: FromPath[str]) -> Page[FieldUse]:
    """Lists who produces and who consumes a field."""
    market, entry = request.market, await _entry(request, name)
    meant = market.dictionary.find(entry.name) or entry
    return market.field_reviews.usage(request.user, meant.name, request.page_request())


@post("/v1/fields", takes=FieldProposal, reads=[_DRY_RUN], also=[200])
async def propose_field(request: ApiRequest) -> Response[Proposal]:
    """Proposes a field, and shows its near-duplicates. Manifests may use it once approved."""
    market, caller = request.market, request.caller
    caller.require("sell")
    dry_run = request.flag(_DRY_RUN.name)
    async with request_document(request, FieldProposal, InvalidRequest) as proposal:
        made = await market.proposals.submit(caller, proposal, dry_run=dry_run)
    return JsonResponse(made, 200 if dry_run else 201)


@get("/v1/proposals", reads=[_PROPOSER, *PAGED])
async def list_proposals(request: ApiRequest) -> Page[Proposal]:
    """The review queue, oldest first. A seller sees their own, the rejected ones too."""
    proposer = request.query_params.get("proposer") or None
    return await request.market.proposals.queue(request.caller, request.page_request(), proposer)


@delete("/v1/proposals/{name:str}")
async def withdraw_proposal(request: ApiRequest, name: FromPath[str]) -> None:
    """Takes back the account's own proposal, which frees its name."""
    await request.market.proposals.withdraw(request.caller, name)


@post(f"{_FIELD}/approve", status_code=200, reads=[_DIGEST])
async def approve_field(request: ApiRequest, name: FromPath[str]) -> Field:
    """Approves a proposal. For the operator."""
    return (await request.market.field_reviews.approve(request.caller, {name: _digest(request)}))[0]


@post("/v1/proposals/approve", status_code=200, takes=Approvals)
async def approve_fields(request: ApiRequest) -> Page[Field]:
    """Approves several proposals: all of them, or none. For the operator."""
    request.caller.require_operator("manage")
    approvals = await request.read(Approvals, limits.DOCUMENT_BYTES)
    digests = {name: approvals.digests.get(name) for name in approvals.names}
    return Page(await request.market.field_reviews.approve(request.caller, digests), None)


@post(f"{_FIELD}/reject", status_code=200, takes=Rejection)
async def reject_field(request: ApiRequest, name: FromPath[str]) -> Field:
    """Rejects a proposal with a reason, which frees its name. For the operator."""
    rejection = await request.read(Rejection)
    async with request.market.field_reviews.editing(request.caller) as edit:
        return edit.reject(name, rejection.reason)


@post(f"{_FIELD}/merge", status_code=200, takes=Deprecation, reads=[_DIGEST])
async def merge_field(request: ApiRequest, name: FromPath[str]) -> Field:
    """Accepts a proposal as another name for an equivalent field. For the operator."""
    return await request.market.field_reviews.merge(
        request.caller, name, await request.read(Deprecation), _digest(request)
    )


@patch(_FIELD, takes=Amendment)
async def amend_field(request: ApiRequest, name: FromPath[str]) -> Field:
    """Rewords a field, or adds aliases. Its schema and unit never change. For the operator."""
    amendment = await request.read(Amendment)
    async with request.market.field_reviews.editing(request.caller) as edit:
        return edit.amend(name, amendment)


@post(f"{_FIELD}/deprecate", status_code=200, takes=Deprecation)
async def deprecate_field(request: ApiRequest, name: FromPath[str]) -> Field:
    """Makes a field's names stand for an equivalent field from now on. For the operator."""
    deprecation = await request.read(Deprecation)
    async with request.market.field_reviews.editing(request.caller) as edit:
        return edit.deprecate(name, deprecation)


@get("/v1/dictionary", public=True)
async def export_dictionary(request: ApiRequest) -> DictionaryFile:
    """Every approved and deprecated field, as a file that another marketplace can import."""
    return await request.market.fields.export()


@post("/v1/dictionary", status_code=200, takes=DictionaryFile, reads=[_DRY_RUN])
async def import_dictionary(request: ApiRequest) -> Import:
    """Imports a file in JSON, YAML or TOML: all of it, or nothing. For the operator."""
    request.caller.require_operator("manage")
    dry_run = request.flag(_DRY_RUN.name)
    async with request_document(request, DictionaryFile, InvalidRequest) as file:
        await asyncio.to_thread(require_valid_file, file)
        async with request.market.field_reviews.editing(request.caller, keep=not dry_run) as edit:
            changes.import_file(edit, file)
    changed = edit.changed
    return Import(dry_run, changed("imported"), changed("amended"), changed("deprecated"))


@get("/v1/common-fields", reads=PAGED)
async def list_common_fields(request: ApiRequest) -> Page[CommonField]:
    """The own fields that several sellers declare alike in public listings. For the operator."""
    return await request.market.common_fields.page(request.caller, request.page_request())


@post("/v1/common-fields/{name:str}/promote", takes=Promotion)
async def promote_field(request: ApiRequest, name: FromPath[str]) -> Field:
    """Adds a common field to the dictionary, and offers it to its sellers. For the operator."""
    promotion = await request.read(Promotion)
    return await request.market.common_fields.promote(request.caller, name, promotion)


def _digest(request: ApiRequest) -> str | None:
    return request.query_params.get(_DIGEST.name) or None


async def _entry(request: ApiRequest, name: str) -> FieldEntry:
    return await request.market.fields.find(request.user, name)


ROUTES = tagged(
    "Dictionary",
    list_fields,
    get_field,
    list_field_history,
    list_field_usage,
    propose_field,
    list_proposals,
    withdraw_proposal,
    approve_field,
    approve_fields,
    reject_field,
    merge_field,
    amend_field,
    deprecate_field,
    list_common_fields,
    promote_field,
    export_dictionary,
    import_dictionary,
)
