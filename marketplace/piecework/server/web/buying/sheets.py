"""The playground's form: a task request as text to be edited, and that text as a request again."""

from secrets import token_hex
from typing import Any

from msgspec import Struct

from piecework.server.web.buying import chats, controls, samples
from piecework.server.web.buying.controls import Control, as_json, from_json
from piecework.server.web.buying.picking import offers_of, shelf_of
from piecework.server.web.forms import Form
from piecework.server.web.visits import Visit
from piecework_routing.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.files import SEND_AS_FILE
from piecework_schemas.requests import TaskRequest

#: The ways to ask, each with what to say when its control is empty.
WAYS = {
    "capability": "choose one first",
    "want": "name at least one field of the dictionary",
    "goal": "say what you want done",
    "workflow": "write at least one step",
}
_OPTIONS = ("prefer", "max_price", "agent", "conversation")


class Sheet(Struct, frozen=True):
    typed: Form
    controls: list[Control]
    #: Those of the capability, where one is asked for.
    offers: list[Offer]

    @property
    def way(self) -> str:
        return _way_of(self.typed)


def sheet_as_typed(visit: Visit, typed: Form) -> Sheet:
    have = typed["have"].split()[: limits.INPUT_FIELDS]
    if _way_of(typed) != "capability":
        return Sheet(typed, controls.controls_for(visit.market.dictionary, have), [])
    id, pinned = typed["capability"], typed["agent"]
    if not (offers := offers_of(visit, id, pinned)):
        raise NotFound(f"No agent offers {quoted(id)}. Search for another in the playground.")
    first = offers[0].capability
    terms = first if offers[0].listing == pinned else shelf_of(visit).contract(id) or first
    names = (*terms.inputs, *terms.optional_inputs, *first.all_inputs, *have)
    return Sheet(typed, controls.controls_for(visit.market.dictionary, names, terms.inputs), offers)


def sheet_from_address(visit: Visit) -> Sheet:
    """Filled with samples. A chat gets a conversation of its own."""
    names, query = (*WAYS, *_OPTIONS, "have"), visit.query_params
    sheet = sheet_as_typed(visit, Form((name, query[name]) for name in names if name in query))
    needed = [each.field.name for each in sheet.controls if each.is_required or not sheet.offers]
    pinned = sheet.typed["agent"]
    trusted = [o for o in sheet.offers if (o.listing == pinned if pinned else o.admitted)]
    sample = samples.sample_input(visit.market.dictionary, needed, trusted)
    controls.fill(sheet.typed, [each for each in sheet.controls if not each.takes_files], sample)
    if chats.SAID in needed and not sheet.typed["conversation"]:
        sheet.typed.add("conversation", f"chat-{token_hex(4)}")
    return sheet


def sheet_from_request(visit: Visit, request: TaskRequest) -> Sheet:
    plain: dict[str, Any] = wire.to_plain(request)
    input = visit.market.dictionary.in_own_names(plain.pop("input", {}))
    # A quote never allows trials, whatever was asked.
    plain.pop("trials", None)
    if request.want:
        plain["want"] = ", ".join(request.want)
    if request.workflow:
        plain["workflow"] = as_json(plain["workflow"])
    shown = {k: v for k, v in plain.items() if k in (*WAYS, *_OPTIONS) and isinstance(v, str)}
    typed = Form([("have", " ".join(input))])
    for name, text in shown.items():
        typed.add(name, text)
    if more := {name: value for name, value in plain.items() if name not in shown}:
        typed.add("more", as_json(more))
    sheet = sheet_as_typed(visit, typed)
    controls.fill(typed, sheet.controls, input)
    return sheet


async def posted_request(visit: Visit) -> TaskRequest:
    form, input = visit.posted, await controls.posted_input(visit)
    options = {name: form[name] for name in _OPTIONS if form[name]}
    return request_from(options | _more(form) | _what(form) | {"input": input})


def request_from(plain: dict[str, Any]) -> TaskRequest:
    """Held to the limits of a request to the API."""
    if len(body := wire.encode(plain)) > limits.TASK_BYTES:
        raise TooLarge(f"A task may be {limits.TASK_BYTES:,} bytes at most. {SEND_AS_FILE}")
    return wire.decode(body, TaskRequest)


def _way_of(form: Form) -> str:
    return next((way for way in WAYS if way in form), "capability")


def _what(form: Form) -> dict[str, object]:
    if not (text := form[way := _way_of(form)]):
        raise InvalidRequest(f"{way}: {WAYS[way]}.")
    if way == "want":
        return {way: text.replace(",", " ").split()}
    return {way: from_json(way, text) if way == "workflow" else text}


def _more(form: Form) -> dict[str, object]:
    if not isinstance(more := from_json("more", form["more"] or "{}"), dict):
        raise InvalidRequest('more: write an object, like {"on_failure": "rollback"}.')
    return more
