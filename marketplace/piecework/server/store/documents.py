"""Reading documents that may be large. One query for many of them would hold the event loop."""

from sqlalchemy import Column, Label, case, func


def if_small(column: Column[bytes], most_bytes: int) -> Label[bytes | None]:
    """The document under its column's name, or null where it needs a query of its own."""
    return case((func.octet_length(column) <= most_bytes, column)).label(column.name)


def size_of(column: Column[bytes]) -> Label[int]:
    """Labelled `NAME_bytes`, and 0 for a null. PostgreSQL knows it without reading the document."""
    return func.coalesce(func.octet_length(column), 0).label(f"{column.name}_bytes")
