"""Finding the fields that a caller may see, by name or by words."""

from piecework.server.market.callers import Caller
from piecework.server.market.dictionary import IN_USE, Dictionary, Entry
from piecework.server.market.mirror import Mirror
from piecework.server.store.paging import Window, by_name
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, NotFound
from piecework_schemas.fields import Field
from piecework_schemas.pages import Page


async def named(mirror: Mirror, dictionary: Dictionary, caller: Caller | None, name: str) -> Entry:
    """By its name or an alias."""
    if not dictionary.find(name):
        await mirror.refresh()
    entry = dictionary.entry(name)
    if not entry or entry.field.status not in IN_USE:
        entry = dictionary.find(name) or entry
    if not entry or not entry.is_visible_to(caller):
        raise NotFound(dictionary.explain_unknown(name))
    return entry


def page(
    dictionary: Dictionary, caller: Caller | None, status: str, words: str, window: Window
) -> Page[Field]:
    """Those that have each of the words in their name, aliases or description."""
    if len(words) > limits.SEARCH_CHARS:
        raise InvalidRequest(f"q may have {limits.SEARCH_CHARS} characters. Use fewer words.")
    wanted = set(words.casefold().split())
    fields = (
        entry.field
        for entry in dictionary.entries()
        if entry.field.status == status and entry.is_visible_to(caller)
    )
    found = (field for field in fields if not wanted or _has_all(field, wanted))
    return by_name(found, lambda field: field.name, window, lambda field: field)


def _has_all(field: Field, words: set[str]) -> bool:
    text = " ".join([field.name, *field.aliases, field.description]).casefold()
    return all(word in text for word in words)
