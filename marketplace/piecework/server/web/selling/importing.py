"""Importing a foreign agent: its source, a review of the mapping, and then publishing."""

import asyncio
import re
from typing import Any

from msgspec.structs import replace

from piecework.server.imports import reviews
from piecework.server.imports.reviews import Asked, Review
from piecework.server.store.paging import by_name
from piecework.server.web.forms import Form
from piecework.server.web.routing import action, page
from piecework.server.web.selling import mappings
from piecework.server.web.selling.addresses import page_of
from piecework.server.web.selling.phrases import in_form_words, refusals_in_form_words
from piecework.server.web.selling.uploads import text_of
from piecework.server.web.views import View, go_back, go_to, show
from piecework.server.web.visits import Visit
from piecework_adapters.drafting.manifest_files import as_yaml
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.imports import Choices, ImportRequest

_REVIEW = "/sell/import/{id:str}"
_OPERATIONS_SHOWN = 10
_METER = re.compile(r"(\w+) *= *([^/ ]+)(?: */ *(\d{1,18}))?", re.ASCII)
#: The page marks each doubtful match itself.
_OF_DOUBTS = "Doubtful matches"


@page("/sell/import")
async def source_page(visit: Visit) -> View:
    return await show(visit, "selling/import.html")


@action("/sell/import", most_bytes=limits.SOURCE_BYTES + limits.REQUEST_BYTES)
async def begin_review(visit: Visit) -> View:
    form, upload = visit.posted, visit.posted.uploads.get("file")
    if bool(upload) == bool(form["source_url"]):
        raise InvalidRequest("source_url: give either the description's address or its file.")
    request = form.read(
        ImportRequest,
        *("kind", "source_url", "url", "target", "credential"),
        document=text_of(upload) if upload else None,
        file_name=upload.name if upload else None,
        choices=_terms(form) | {"key_header": form["key_header"] or None},
    )
    with refusals_in_form_words():
        id = await reviews.begin(visit.market, visit.caller, request)
    return go_to(visit, f"/sell/import/{id}")


@page(_REVIEW)
async def review_page(visit: Visit, id: str) -> View:
    review = await reviews.get(visit.market, visit.caller, id)
    if (draft := review.draft).listing:
        return go_to(visit, page_of(draft.listing))
    operations, rows = mappings.operations_of(draft), visit.page_of(_OPERATIONS_SHOWN)
    return await show(
        visit,
        "selling/review.html",
        review=review,
        operations=by_name(operations, lambda each: each.place, rows, lambda each: each),
        doubts=sum(each.doubts for each in operations),
        warnings=[in_form_words(it) for it in draft.warnings if not it.startswith(_OF_DOUBTS)],
        in_form_words=in_form_words,
        field_names=_approved_names(visit),
    )


@page(f"{_REVIEW}/manifest")
async def manifest_page(visit: Visit, id: str) -> View:
    review = await reviews.get(visit.market, visit.caller, id)
    manifest = review.draft.manifest
    text = await asyncio.to_thread(as_yaml, manifest) if manifest else None
    return await show(visit, "selling/review_manifest.html", review=review, text=text)


@action(_REVIEW, most_bytes=limits.DOCUMENT_BYTES)
async def revise(visit: Visit, id: str) -> View:
    market, caller, publish = visit.market, visit.caller, "publish" in visit.posted
    review = await reviews.get(market, caller, id)
    if not (draft := review.draft).listing:
        with refusals_in_form_words():
            asked = _asked(visit.posted, review)
            draft = await reviews.revise(market, caller, review, asked, publish=publish)
    if draft.listing:
        return go_to(visit, page_of(draft.listing), f"{draft.listing} is imported.")
    if publish:
        return go_back(visit, "The listing has changed. Look it over, then publish it.")
    return go_back(visit, "Your changes are applied. Nothing is published yet.")


@action(f"{_REVIEW}/discard")
async def discard(visit: Visit, id: str) -> View:
    await reviews.discard(visit.market, visit.caller, id)
    return go_to(visit, "/sell/listings", "The import is discarded.")


def _approved_names(visit: Visit) -> list[str]:
    entries = visit.market.dictionary.entries()
    return sorted(entry.name for entry in entries if entry.field.status == "approved")


def _asked(form: Form, review: Review) -> Asked:
    """Another selection of operations begins afresh, for earlier choices may name those gone."""
    terms = _terms(form)
    terms["key_header"] = review.asked.choices.key_header
    if terms.get("visibility") == review.visibility and not review.asked.choices.visibility:
        # The form sends the default back, which is not a choice.
        del terms["visibility"]
    if tuple(terms["only"]) == review.asked.choices.only:
        terms |= mappings.choices_in(form, review)
    return replace(review.asked, url=form["url"] or None, choices=wire.convert(terms, Choices))


def _terms(form: Form) -> dict[str, Any]:
    given = {
        name: form[name] for name in ("name", "visibility", "price", "per_second") if form[name]
    }
    meters = dict(map(_meter, _listed(form["meters"])))
    return given | {"only": _listed(form["only"]), "meters": meters}


def _meter(text: str) -> tuple[str, dict[str, object]]:
    if not (parts := _METER.fullmatch(text)):
        raise InvalidRequest(f"meters: {quoted(text)} is not like tokens=0.002/1000.")
    return parts[1], {"price": parts[2], "per": int(parts[3] or 1)}


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


ROUTES = (source_page, begin_review, review_page, manifest_page, revise, discard)
