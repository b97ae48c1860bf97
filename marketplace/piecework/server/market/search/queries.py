"""A search as the parameters of an address state it."""

from collections.abc import Mapping

import msgspec

from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.search import SearchQuery


def read_query(parameters: Mapping[str, str]) -> SearchQuery:
    """An empty parameter counts as not given."""
    given = {name: value for name, value in parameters.items() if value}
    try:
        return msgspec.convert(given, SearchQuery, strict=False, dec_hook=_amount)
    except msgspec.ValidationError as fault:
        raise InvalidRequest(wire.explain(fault, SearchQuery)) from None


def _amount(_: type, text: object) -> Money:
    return Money.parse(text)
