"""What a part of the books asks the audit to check."""

from msgspec import Struct


class Rule(Struct, frozen=True):
    """A query whose rows are differences: a subject, the amount found, and the amount due."""

    complaint: str
    query: str


class Checks(Struct, frozen=True, kw_only=True):
    #: Queries for the entries that its records call for: kind, reference, from_owner, from_book,
    #: to_owner, to_book and amount. An entry that no record calls for is a difference.
    entries: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
