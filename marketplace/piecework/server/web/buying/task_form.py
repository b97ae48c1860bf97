"""The playground's form: converts a task request to editable text, and back.

It also finds the capabilities to choose from, and sample values to fill the form with.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from heapq import nsmallest
from html import unescape
from importlib.resources import files
from secrets import token_hex
from typing import Any

from msgspec import Struct

from piecework.examples import sample_page, samples
from piecework.rules.examples import named_example
from piecework.server.catalog import capabilities
from piecework.server.catalog.scope import CatalogScope
from piecework.server.db.pagination import PageRequest
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.tasks.state import Fields
from piecework.server.web.buying import chats, controls
from piecework.server.web.buying.controls import Control, as_json, from_json
from piecework.server.web.buying.page_inputs import input_with_pages
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework.server.web.storefront.snippets import sample_input
from piecework_routing.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.catalog import SearchQuery
from piecework_schemas.errors import InvalidInput, InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.files import SEND_AS_FILE
from piecework_schemas.labels import parse_labels
from piecework_schemas.pages import Page
from piecework_schemas.requests import TaskRequest

_SHOWN = 24
#: Each listing of a capability is a separate hit, so more hits are needed than are shown.
_HITS = 200
#: A step's capability, in a workflow that may be only half written.
_CAPABILITY = re.compile(r'"capability"\s*:\s*"([^"]+)"')
_PARAGRAPH = re.compile(r"<p>(.*?)</p>", re.DOTALL)
#: The kinds of request, each with the error for when its control is empty.
REQUEST_KINDS = {
    "capability": "choose one first",
    "want": "name at least one field of the dictionary",
    "goal": "say what you want done",
    "workflow": "write at least one step",
}
_OPTIONS = ("prefer", "max_price", "agent", "conversation", "agree", "metadata")


class CapabilityChoice(Struct, frozen=True):
    #: The offer that is shown for the capability.
    offer: Offer
    rivals: int


async def capability_choices(request: WebRequest, words: str) -> Page[CapabilityChoice]:
    if words:
        ids, next = await _matching_ids(request, words), None
    else:
        window = request.page_of(_SHOWN)
        page = capabilities.page(request.market.catalog, request.caller, window)
        ids, next = [each.id for each in page.items], page.next
    offered = filter(None, (offers_of(request, id) for id in ids))
    return Page([CapabilityChoice(offers[0], len(offers)) for offers in offered][:_SHOWN], next)


def offers_of(request: WebRequest, capability_id: str, pinned: str = "") -> list[Offer]:
    """The pinned one first, and then those of admitted sellers, by their base fee."""
    account_id, private = (
        request.caller.account_id,
        catalog_scope(request).private_listings(capability_id),
    )
    offers = [
        version.offers[capability_id]
        for version in request.market.catalog.offering(capability_id)
        if not version.listing.suspension
        if (
            version.may_be_pinned_by(account_id) and capability_id in version.contracts
            if version.listing.name == pinned
            else capability_id not in version.misfits
            and (version in private if private else version.is_offered_to(account_id))
        )
    ]
    return sorted(
        offers,
        key=lambda o: (o.listing != pinned, not o.admitted, o.capability.price.base, o.listing),
    )


def catalog_scope(request: WebRequest) -> CatalogScope:
    return CatalogScope(request.market.catalog, request.caller.account_id, ())


async def _matching_ids(request: WebRequest, words: str) -> list[str]:
    """Search covers only public listings and whole words, so ids are matched as well."""
    market, query, part = request.market, wire.convert({"q": words}, SearchQuery), words.lower()
    hits = await market.search.search(query, PageRequest(None, _HITS), request.caller.account_id)
    ids = market.catalog.contracts.keys() | market.catalog.own_contracts.keys()
    named = nsmallest(_SHOWN, sorted(id for id in ids if part in id), key=len)
    return list(dict.fromkeys([*named, *(hit.capability for hit in hits.items)]))[: 2 * _SHOWN]


def prefilled_input(dictionary: Dictionary, names: Collection[str], offers: list[Offer]) -> Fields:
    """Prefers a seller's own example, because its values belong together."""
    for capability in (offer.capability for offer in offers):
        for example in capability.examples:
            with suppress(InvalidInput):
                return named_example(example, capability, dictionary).input
    guessed = sample_input(offers[0].capability, dictionary) if offers else {}
    own = offers[0].capability.own_names if offers else ()
    starters = {name: value for name, value in _starter_samples().items() if name not in own}
    return {name: starters.get(name, guessed.get(name)) for name in names}


@cache
def _starter_samples() -> Fields:
    """Values for fields of the starter dictionary, from the example agents' data."""
    page, folder = sample_page(), files("piecework.examples.samples")
    paragraphs = [" ".join(unescape(each).split()) for each in _PARAGRAPH.findall(page)][:3]
    return {
        "page_html": page,
        "page_title": "Tide mill grinds again after ninety years",
        "page_text": "\n".join(paragraphs),
        "text": "\n".join(paragraphs),
        "summary": paragraphs[0],
        "keywords": ["tide", "mill", "flour"],
        "pages_html": samples.rival_pages(),
        "product_candidates": samples.products(),
        "buyer_questions": json.loads((folder / "questions.json").read_bytes()),
        "currency_code": "USD",
        "folder_path": "mailer",
        **samples.analysis(),
    }


class TaskForm(Struct, frozen=True):
    typed: Form
    controls: list[Control]
    #: The offers of the capability, if the request names one.
    offers: list[Offer]

    @property
    def way(self) -> str:
        return _request_kind(self.typed)


def fields_of(request: WebRequest, typed: Form) -> Dictionary:
    """The dictionary, with the own fields of the capabilities that a form names."""
    named = _CAPABILITY.findall(typed["workflow"])[: limits.WORKFLOW_STEPS]
    ids = dict.fromkeys([typed["capability"], *named])
    offers = (offers_of(request, id, typed["agent"]) for id in ids)
    return request.market.dictionary.for_all(each[0].capability for each in offers if each)


def form_as_typed(request: WebRequest, typed: Form) -> TaskForm:
    have = typed["have"].split()[: limits.INPUT_FIELDS]
    if _request_kind(typed) != "capability":
        return TaskForm(typed, controls.controls_for(fields_of(request, typed), have), [])
    id, pinned = typed["capability"], typed["agent"]
    if not (offers := offers_of(request, id, pinned)):
        raise NotFound(f"No agent offers {quoted(id)}. Search for another in the playground.")
    first = offers[0].capability
    is_its_own = first.fields or offers[0].listing == pinned
    terms = first if is_its_own else catalog_scope(request).contract(id) or first
    names = (*terms.inputs, *terms.optional_inputs, *first.all_inputs, *have)
    return TaskForm(
        typed, controls.controls_for(fields_of(request, typed), names, terms.inputs), offers
    )


def form_from_query(request: WebRequest) -> TaskForm:
    """A form filled with samples. A chat gets a new conversation name."""
    names, query = (*REQUEST_KINDS, *_OPTIONS, "have"), request.query_params
    filled_form = form_as_typed(
        request, Form((name, query[name]) for name in names if name in query)
    )
    needed = [
        each.field.name
        for each in filled_form.controls
        if each.is_required or not filled_form.offers
    ]
    pinned = filled_form.typed["agent"]
    trusted = [o for o in filled_form.offers if (o.listing == pinned if pinned else o.admitted)]
    trusted = trusted if filled_form.offers else _with_example_of(request, needed)
    sample = prefilled_input(request.market.dictionary, needed, trusted)
    controls.fill(
        filled_form.typed, [each for each in filled_form.controls if not each.takes_files], sample
    )
    if chats.MESSAGE_FIELD in needed and not filled_form.typed["conversation"]:
        filled_form.typed.add("conversation", f"chat-{token_hex(4)}")
    return filled_form


def _with_example_of(request: WebRequest, names: list[str]) -> list[Offer]:
    """An admitted offer whose first example has all of these fields, if there is one."""
    for offer in request.market.catalog.index.consumers(names[0]) if names else ():
        examples = offer.capability.examples
        if offer.admitted and examples and examples[0].input.keys() >= set(names):
            return [offer]
    return []


def form_from_request(request: WebRequest, task_request: TaskRequest) -> TaskForm:
    plain: dict[str, Any] = wire.to_plain(task_request)
    input = plain.pop("input", {})
    if task_request.agree != 1:
        plain["agree"] = str(task_request.agree)
    if task_request.want:
        plain["want"] = ", ".join(task_request.want)
    if lines := _as_lines(task_request.metadata):
        plain["metadata"] = lines
    if task_request.workflow:
        plain["workflow"] = as_json(plain["workflow"])
    shown = {
        k: v for k, v in plain.items() if k in (*REQUEST_KINDS, *_OPTIONS) and isinstance(v, str)
    }
    typed = Form(shown.items())
    input = fields_of(request, typed).in_own_names(input)
    typed.add("have", " ".join(input))
    if more := {name: value for name, value in plain.items() if name not in shown}:
        typed.add("more", as_json(more))
    filled_form = form_as_typed(request, typed)
    controls.fill(typed, filled_form.controls, input)
    return filled_form


def _as_lines(labels: dict[str, str]) -> str | None:
    """None if the lines would not read back as the same labels. They are then shown as JSON."""
    lines = [f"{key}={value}" for key, value in labels.items()]
    is_plain = all(line.isprintable() and line == line.strip() for line in lines)
    return "\n".join(lines) if is_plain and "=" not in "".join(labels) else None


async def posted_request(request: WebRequest) -> TaskRequest:
    form, shown = request.posted, form_as_typed(request, request.posted)
    optional = [each.field.name for each in shown.controls if shown.offers and not each.is_required]
    input = await input_with_pages(request, fields_of(request, form), optional)
    options: dict[str, Any] = {name: form[name] for name in _OPTIONS if form[name]}
    if form["agree"] == "2":
        options["agree"] = 2
    options["metadata"] = parse_labels(filter(None, map(str.strip, form["metadata"].split("\n"))))
    return request_from(options | _extra_options(form) | _requested_work(form) | {"input": input})


def request_from(plain: dict[str, Any]) -> TaskRequest:
    """Decode a task request, with the same limits as the API."""
    if len(body := wire.encode(plain)) > limits.TASK_BYTES:
        raise TooLarge(f"A task may be {limits.TASK_BYTES:,} bytes at most. {SEND_AS_FILE}")
    return wire.decode(body, TaskRequest)


def _request_kind(form: Form) -> str:
    return next((way for way in REQUEST_KINDS if way in form), "capability")


def _requested_work(form: Form) -> dict[str, object]:
    if not (text := form[way := _request_kind(form)]):
        raise InvalidRequest(f"{way}: {REQUEST_KINDS[way]}.")
    if way == "want":
        return {way: text.replace(",", " ").split()}
    return {way: from_json(way, text) if way == "workflow" else text}


def _extra_options(form: Form) -> dict[str, object]:
    if not isinstance(more := from_json("more", form["more"] or "{}"), dict):
        raise InvalidRequest('more: write an object, like {"on_failure": "rollback"}.')
    return more
