"""Pages that import a foreign agent: its source, a review of the field mapping, and publishing."""

import asyncio
import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec.structs import replace

from piecework.server.db.pagination import by_name
from piecework.server.http.request import parse_document
from piecework.server.imports.reviews import DraftSummary, Review, ReviewRequest
from piecework.server.web.forms import Form, upload_text
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework.server.web.selling.listings import (
    listing_path,
    posted_oauth_client,
)
from piecework_adapters.drafting.choices import DESTRUCTIVE
from piecework_adapters.drafting.manifest_yaml import as_yaml
from piecework_schemas import limits, wire
from piecework_schemas.documents.reader import read_document
from piecework_schemas.errors import InvalidManifest, InvalidRequest, quoted
from piecework_schemas.imports import Choices, ImportRequest, Match, OAuthClient
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.names import CapabilityId, FieldName

_REVIEW = "/sell/import/{id:str}"
_APPLIED = "Your changes are applied. Nothing is published yet."
_OPERATIONS_SHOWN = 10
_LISTS_OF_OPERATIONS = ("include", "read_only", "sample_effects")
_BY_OPERATION = ("offer_as", "samples")
_METER = re.compile(r"(\w+) *= *([^/ ]+)(?: */ *(\d{1,18}))?", re.ASCII)
#: The page marks each doubtful match itself.
_DOUBTS_WARNING = "Doubtful matches"
#: Advice that names one of the controls under "More options", which is then shown unfolded.
_FOLDED_ADVICE = re.compile(r"--(?:map|url|actor|meter|only|client-id|token-url)\b")


class FieldMapping(NamedTuple):
    match: Match
    #: What an import's `choices.fields` calls it.
    key: str

    @property
    def control(self) -> str:
        return _control("field", self.key)


class ImportedOperation(NamedTuple):
    name: str
    #: None where it is left out.
    capability: Capability | None
    fields: list[FieldMapping]
    #: Whether it is left out because it overwrites or deletes.
    is_withheld: bool = False

    @property
    def control(self) -> str:
        return _control("operation", self.name)

    @property
    def doubts(self) -> int:
        return sum(bool(each.match.suggestions) for each in self.fields)

    @property
    def place(self) -> str:
        """A sort key that puts imported operations first."""
        return f"{int(not self.capability)}{self.name}"


def operations_of(draft: DraftSummary) -> list[ImportedOperation]:
    matches: defaultdict[str, list[Match]] = defaultdict(list)
    for match in draft.matches:
        matches[match.operation].append(match)
    offered = {each.id: each for each in draft.manifest.capabilities} if draft.manifest else {}
    imported = [
        ImportedOperation(name, offered[id], _keyed_mappings(matches[name]))
        for name, id in draft.ids.items()
    ]
    return imported + [
        ImportedOperation(each.name, None, [], each.reason == DESTRUCTIVE)
        for each in draft.left_out
    ]


def other_mappings(review: Review) -> dict[str, str]:
    """The chosen fields that have no row, as those of a skipped operation have not."""
    rows = {each.key for operation in operations_of(review.draft) for each in operation.fields}
    return {key: field for key, field in review.asked.choices.fields.items() if key not in rows}


def choices_in(form: Form, review: Review) -> dict[str, Any]:
    """The form shows one page of operations. The choices for the others are kept."""
    before = review.asked.choices
    others, offer_as = other_mappings(review), dict(before.offer_as)
    fields = {key: field for key, field in before.fields.items() if key not in others}
    ticks = dict.fromkeys(before.include, True) | dict.fromkeys(before.exclude, False)
    shown, ticked = set(form.all("shown")), set(form.all("import"))
    accept = form.all("accept")
    if "untick_all" in form:
        shown, ticked, accept = {each.control for each in operations_of(review.draft)}, set(), []
    samples, sample_effects = {}, []
    read_only, marked = set(before.read_only), set(form.all("read_only"))
    for operation in (each for each in operations_of(review.draft) if each.control in shown):
        is_wanted = operation.control in ticked
        if is_wanted != bool(operation.capability):
            ticks[operation.name] = is_wanted
        read_only.discard(operation.name)
        if is_wanted and operation.control in marked:
            read_only.add(operation.name)
        _put(offer_as, operation.name, form[operation.control] if is_wanted else "", CapabilityId)
        if is_wanted and operation.control in form.all("sample"):
            samples[operation.name] = _sample_input(form[f"{operation.control}-sample"])
            if operation.control in form.all("sample_effects"):
                sample_effects.append(operation.name)
        for each in operation.fields:
            chosen = form[each.control] or form[f"{each.control}-is"]
            _put(fields, each.key, chosen if is_wanted else "", FieldName)
    return {
        "fields": fields | _typed_mappings(form),
        "offer_as": offer_as,
        "accept": accept,
        "samples": samples,
        "sample_effects": sample_effects,
        "read_only": sorted(read_only),
        "include": [name for name, is_wanted in ticks.items() if is_wanted],
        "exclude": [name for name, is_wanted in ticks.items() if not is_wanted],
    }


def _typed_mappings(form: Form) -> dict[str, str]:
    mappings = {}
    for line in filter(None, (each.strip(' "') for each in form["mappings"].splitlines())):
        key, _, field = line.rpartition("=")
        if not (key and re.fullmatch(r"[a-z]\w*", field := field.strip(), re.ASCII)):
            raise InvalidRequest(f"mappings: {quoted(line)} is not like query=search_query.")
        mappings[key.strip()] = field
    return mappings


def _sample_input(text: str) -> dict[str, Any]:
    try:
        return read_document((text or "{}").encode(), dict[str, Any], InvalidRequest, syntax="json")
    except InvalidRequest as fault:
        raise InvalidRequest(f"The sample's input: {fault.detail}") from None


def _put(choices: dict[str, str], key: str, chosen: str, kind: Any) -> None:
    choices.pop(key, None)
    if chosen:
        try:
            choices[key] = wire.convert(chosen, kind)
        except InvalidRequest as fault:
            raise InvalidRequest(f"{quoted(chosen)}: {fault.detail}") from None


def _keyed_mappings(matches: list[Match]) -> list[FieldMapping]:
    """Keyed by name, or by path if two of an operation's inputs or outputs share a name."""
    uses = Counter((match.role, match.name) for match in matches)
    names = (f"{it.role}:{it.name}" if uses[it.role, it.name] == 1 else it.path for it in matches)
    return [
        FieldMapping(it, f"{it.operation}:{name}") for it, name in zip(matches, names, strict=True)
    ]


def _control(kind: str, name: str) -> str:
    """A hash, because a browser may alter the characters of a foreign name."""
    return f"{kind}-{sha256(name.encode(errors='replace')).hexdigest()[:16]}"


@page("/sell/import")
async def source_page(request: WebRequest) -> View:
    return await render_page(request, "selling/import.html")


@action("/sell/import", most_bytes=limits.SOURCE_BYTES + limits.REQUEST_BYTES)
async def begin_review(request: WebRequest) -> View:
    form, upload = request.posted, request.posted.uploads.get("file")
    if bool(upload) == bool(form["source_url"]):
        raise InvalidRequest("source_url: give either the description's address or its file.")
    import_request = form.read(
        ImportRequest,
        *("kind", "source_url", "url", "target", "credential"),
        oauth=posted_oauth_client(form),
        document=upload_text(upload) if upload else None,
        file_name=upload.name if upload else None,
        choices=_posted_choices(form) | {"key_header": form["key_header"] or None},
    )
    id = await request.market.import_reviews.begin(request.caller, import_request)
    return redirect(request, f"/sell/import/{id}")


@page(_REVIEW)
async def review_page(request: WebRequest, id: str) -> View:
    review = await request.market.import_reviews.get(request.caller, id)
    if (draft := review.draft).listing:
        return redirect(request, listing_path(draft.listing))
    operations, rows = operations_of(draft), request.page_of(_OPERATIONS_SHOWN)
    warnings = [it for it in dict.fromkeys(draft.warnings) if not it.startswith(_DOUBTS_WARNING)]
    return await render_page(
        request,
        "selling/review.html",
        review=review,
        operations=by_name(operations, lambda each: each.place, rows, lambda each: each),
        doubts=sum(each.doubts for each in operations),
        warnings=warnings,
        is_unfolded=any(
            map(_FOLDED_ADVICE.search, (*warnings, *(it.reason for it in draft.skipped)))
        ),
        mappings="\n".join(map("=".join, other_mappings(review).items())),
        field_names=_approved_names(request),
    )


@page(f"{_REVIEW}/manifest")
async def manifest_page(request: WebRequest, id: str) -> View:
    review = await request.market.import_reviews.get(request.caller, id)
    manifest = review.draft.manifest
    text = await asyncio.to_thread(as_yaml, manifest) if manifest else None
    return await render_page(request, "selling/review_manifest.html", review=review, text=text)


@action(f"{_REVIEW}/manifest", most_bytes=limits.DOCUMENT_BYTES + limits.REQUEST_BYTES)
async def edit_manifest(request: WebRequest, id: str) -> View:
    reviews, text = request.market.import_reviews, request.posted.verbatim("manifest")
    review = await reviews.get(request.caller, id)
    async with parse_document(request, text.encode(), None, Manifest, InvalidManifest) as manifest:
        await reviews.edit(request.caller, review, manifest)
    return redirect(request, f"/sell/import/{id}", _APPLIED)


@action(_REVIEW, most_bytes=limits.DOCUMENT_BYTES)
async def revise(request: WebRequest, id: str) -> View:
    market, caller, publish = request.market, request.caller, "publish" in request.posted
    review = await market.import_reviews.get(caller, id)
    if not (draft := review.draft).listing:
        asked = _revised_request(request.posted, review)
        draft = await market.import_reviews.revise(
            caller, review, asked, publish=publish, credential=request.posted["credential"]
        )
    if draft.listing:
        return redirect(request, listing_path(draft.listing), f"{draft.listing} is imported.")
    if publish:
        return redirect_back(request, "The listing has changed. Look it over, then publish it.")
    return redirect_back(request, _APPLIED)


@action(f"{_REVIEW}/discard")
async def discard(request: WebRequest, id: str) -> View:
    await request.market.import_reviews.discard(request.caller, id)
    return redirect(request, "/sell/listings", "The import is discarded.")


def _approved_names(request: WebRequest) -> list[str]:
    entries = request.market.dictionary.entries()
    return sorted(entry.name for entry in entries if entry.field.status == "approved")


def _revised_request(form: Form, review: Review) -> ReviewRequest:
    terms = _posted_choices(form) | choices_in(form, review)
    terms["key_header"] = form["key_header"] or None
    if terms.get("visibility") == review.visibility and not review.asked.choices.visibility:
        # The form sends the default back, which is not a choice.
        del terms["visibility"]
    if tuple(terms["only"]) != review.asked.choices.only:
        terms |= _within_filter(terms, operations_of(review.draft))
    source = {name: form[name] or None for name in ("url", "target")}
    client = posted_oauth_client(form)
    oauth = wire.convert(client, OAuthClient) if client else review.asked.oauth
    return replace(review.asked, **source, oauth=oauth, choices=wire.convert(terms, Choices))


def _within_filter(terms: dict[str, Any], operations: list[ImportedOperation]) -> dict[str, Any]:
    """Drops the choices for operations that a new filter removes. What is unticked stays so."""
    patterns = terms["only"] or ["*"]
    kept = [each for each in operations if any(fnmatchcase(each.name, it) for it in patterns)]
    names, keys = {each.name for each in kept}, {it.key for each in kept for it in each.fields}
    return {
        "accept": [],
        "fields": {key: field for key, field in terms["fields"].items() if key in keys},
        **{it: [name for name in terms[it] if name in names] for it in _LISTS_OF_OPERATIONS},
        **{it: {k: v for k, v in terms[it].items() if k in names} for it in _BY_OPERATION},
    }


def _posted_choices(form: Form) -> dict[str, Any]:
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


ROUTES = (
    source_page,
    begin_review,
    review_page,
    manifest_page,
    edit_manifest,
    revise,
    discard,
)
