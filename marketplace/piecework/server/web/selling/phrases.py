"""An import's advice names the command's options. On a page it names the form's controls."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from piecework_schemas.errors import PieceworkError

_CONTROLS = {
    "url": "Address to call",
    "name": "Listing name",
    "price": "Price of a call",
    "meter": "Meters",
    "only": "Only these operations",
    "include": "Import",
    "exclude": "Import",
    "read-only": "Changes nothing",
    "visibility": "Who can find it",
    "map": "Use another field",
}
_OPTION = re.compile(rf'(?<!\S)--({"|".join(_CONTROLS)})\b(?: NAME=FIELD| public| "[^"]*=FIELD")?')


def in_form_words(text: str) -> str:
    return _OPTION.sub(lambda option: f"“{_CONTROLS[option[1]]}”", text)


@contextmanager
def refusals_in_form_words() -> Iterator[None]:
    try:
        yield
    except PieceworkError as refusal:
        refusal.detail = in_form_words(refusal.detail)
        raise
