"""Lets a form's control for HTML take a web address, by fetching the page in its place."""

from collections.abc import Collection

from piecework.rules.page_addresses import ADDRESS_FIELDS, addresses_in
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.tasks.state import Fields
from piecework.server.web.buying import controls
from piecework.server.web.buying.controls import Control
from piecework.server.web.request import WebRequest
from piecework_schemas.errors import InvalidInput, quoted


async def input_with_pages(
    request: WebRequest, fields: Dictionary, optional: Collection[str] = ()
) -> Fields:
    """The posted input. An empty `optional` field stays so, as its agent may fetch the page."""
    input, posted = (
        await controls.posted_input(request, fields),
        controls.posted_controls(request, fields),
    )
    names = {each.field.name for each in posted}
    for control in (each for each in posted if each.address_name):
        name = control.field.name
        takes_address = ADDRESS_FIELDS[name] in names
        if name in input or not (takes_address and name in optional):
            pages, urls = await _pages_for(request, control, input.get(name))
            input |= {name: pages} if pages else {}
            input |= {ADDRESS_FIELDS[name]: urls} if urls and takes_address else {}
    return input


async def _pages_for(request: WebRequest, control: Control, value: object) -> tuple[object, object]:
    """The control's value with its addresses fetched, and those if every page has one."""
    name, is_list = control.field.name, control.kind == "items"
    where, items = _source_of_pages(request, control, value)
    split = [each for item in items for each in addresses_in(name, item) or [item]]
    if not (urls := {item: _as_url(item) for item in split if addresses_in(name, item)}):
        return value, None
    if split[1:] and not is_list:
        raise InvalidInput(f"{where}: give one address.")
    fetched = await request.market.page_fetcher.fetch(request.caller, list(urls.values()), where)
    html = dict(zip(urls, fetched, strict=True))
    pages = [html.get(item, item) for item in split]
    addresses = [urls[item] for item in split] if urls.keys() >= set(split) else []
    return (pages, addresses) if is_list else (pages[0], addresses[0])


def _source_of_pages(request: WebRequest, control: Control, value: object) -> tuple[str, list[str]]:
    """A new address replaces HTML that the form came with, but never HTML that was typed."""
    form, address_name = request.posted, control.address_name or ""
    typed = " ".join(form.all(address_name)).split()
    is_stale = controls.is_prefilled(form, control.name) and not controls.is_prefilled(
        form, address_name
    )
    if typed and (is_stale or not value):
        for wrong in (each for each in typed if not addresses_in(control.field.name, each)):
            raise InvalidInput(f"{address_name}: {quoted(wrong)} is not a web address.")
        return address_name, typed
    return control.name, [
        str(each) for each in (value if isinstance(value, list) else [value]) if each
    ]


def _as_url(address: str) -> str:
    return address if "://" in address.partition("?")[0] else f"https://{address}"
