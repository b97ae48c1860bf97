"""Many ids as one parameter."""

from collections.abc import Iterable

from sqlalchemy import ARRAY, ColumnElement, Text, any_, literal


def among(column: ColumnElement[str], ids: Iterable[str]) -> ColumnElement[bool]:
    """Unlike `in_`, it takes any number, and its statement is compiled and prepared only once."""
    return column == any_(literal(list(ids), ARRAY(Text)))
