"""Lets a form's control for HTML take a web address, by fetching the page in its place."""

from collections.abc import Collection

from piecework.rules.page_addresses import ADDRESS_FIELDS, addresses_in
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.pacing import pace
from piecework.server.tasks.state import Fields
from piecework.server.web.buying import controls
from piecework.server.web.buying.controls import Control
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, quoted


async def input_with_pages(
    request: WebRequest, fields: Dictionary, optional: Collection[str] = ()
) -> Fields:
    """The posted input. An empty `optional` field stays so, as its agent may fetch the page."""
    input = await controls.posted_input(request, fields)
    posted = {each.field.name: each for each in controls.posted_controls(request, fields)}
    for name, control in posted.items():
        if not control.address_name:
            continue
        takes_address = ADDRESS_FIELDS[name] in posted
        if name in input or not (takes_address and name in optional):
            where, items = _source_of_pages(request.posted, control, input.get(name), takes_address)
            pages, urls = await _fetched(request, control, where, items)
            is_list = control.kind == "items"
            if pages:
                input[name] = pages if is_list else pages[0]
            if urls and takes_address:
                input[ADDRESS_FIELDS[name]] = urls if is_list else urls[0]
    return input


def _source_of_pages(
    form: Form, control: Control, value: str | list[str] | None, takes_address: bool
) -> tuple[str, list[str]]:
    """The control that gives the pages, and its items.

    A new address replaces HTML that the form came with, but never HTML that was typed.
    """
    where = control.address_name or ""
    addresses, items = (
        " ".join(form.all(where)).split(maxsplit=limits.PAGES_PER_FORM),
        [value] if isinstance(value, str) else value,
    )
    if not addresses or (items and controls.is_unchanged(form, where)):
        return control.name, items or []
    if items and not controls.is_prefilled(form, control.name):
        if takes_address:
            return control.name, items
        raise InvalidInput(f"{where}: give an address or your own HTML, and not both.")
    _require_few(len(addresses), where)
    if wrong := [each for each in addresses if not addresses_in(control.field.name, each)]:
        raise InvalidInput(f"{where}: {quoted(wrong[0])} is not a web address.")
    return where, addresses


async def _fetched(
    request: WebRequest, control: Control, where: str, items: list[str]
) -> tuple[list[str], list[str]]:
    """The items with each address fetched, and the addresses if every page has one."""
    if len(items) > (most := control.field.schema.get("maxItems", limits.FORM_FIELDS)):
        raise InvalidInput(f"{where}: give at most {most:,} pages.")
    split, found = list[str](), list[str]()
    for item in items:
        await pace()
        addresses = addresses_in(control.field.name, item)
        split += addresses or [item]
        found += addresses
        _require_few(len(found), where)
    if not (urls := {address: _as_url(address) for address in found}):
        return items, []
    if split[1:] and control.kind != "items":
        raise InvalidInput(f"{where}: give one address.")
    fetched = await request.market.page_fetcher.fetch(request.caller, list(urls.values()), where)
    html = dict(zip(urls, fetched, strict=True))
    addresses = [urls[item] for item in split] if urls.keys() >= set(split) else []
    return [html.get(item, item) for item in split], addresses


def _require_few(addresses: int, where: str) -> None:
    """Repeats count too, since each becomes a copy of the page."""
    if addresses > limits.PAGES_PER_FORM:
        raise InvalidInput(f"{where}: give at most {limits.PAGES_PER_FORM} addresses.")


def _as_url(address: str) -> str:
    return address if "://" in address.partition("?")[0] else f"https://{address}"
