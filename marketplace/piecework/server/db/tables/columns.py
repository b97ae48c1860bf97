"""The kinds of column that the tables share."""

from datetime import datetime
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    DateTime,
    ForeignKey,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()
#: Views are declared apart, as Alembic would take them for tables.
_views = MetaData()


def view(name: str, *columns: Column[Any]) -> Table:
    """The columns may be those of a table, and are copied."""
    return Table(name, _views, *(Column(column.name, column.type) for column in columns))


def key(name: str = "id") -> Column[str]:
    return Column(name, Text, primary_key=True)


def words(name: str, *, optional: bool = False) -> Column[str]:
    return Column(name, Text, nullable=optional)


def link(name: str, target: str, *, primary_key: bool = False) -> Column[str]:
    return Column(name, Text, ForeignKey(target), nullable=False, primary_key=primary_key)


def flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def moment(name: str, *, optional: bool = False) -> Column[datetime]:
    return Column(name, DateTime(timezone=True), nullable=optional)


def sealed(name: str, *, optional: bool = False) -> Column[bytes]:
    """Encrypted with the secret key. `db/encryption.py` must list it, for key rotation."""
    return Column(name, LargeBinary, nullable=optional)


def document(name: str, *, optional: bool = False) -> Column[bytes]:
    """JSON, kept as bytes: `jsonb` refuses the character U+0000, which users' data may hold."""
    return Column(name, LargeBinary, nullable=optional)
