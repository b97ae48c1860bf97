"""The tables of closed statements, and of the ledger's rollups."""

from datetime import datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    ForeignKeyConstraint,
    Index,
    LargeBinary,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from piecework_metering.tables import charge_rows, metadata

#: A free charge has no entry, so it is in no rollup. Paid charges add nothing to these indexes.
FREE = "base = 0 AND overage = 0"
_CHARGE = charge_rows.c
Index("free_charges_by_payer", *_CHARGE["payer_number", "charged_at"], postgresql_where=text(FREE))
Index("free_charges_by_payee", *_CHARGE["payee_number", "charged_at"], postgresql_where=text(FREE))

_LINK = ("owner_id", "book", "number", "ends_at", "closing_balance")


def _words(*names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names]


def _numbers(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False) for name in names]


def _moments(*names: str) -> list[Column[datetime]]:
    return [Column(name, DateTime(timezone=True), nullable=False) for name in names]


#: The id of the last entry that is in the sums. Whoever sums or closes holds its row's lock.
summed = Table(
    "summed",
    metadata,
    Column("sole", Boolean, primary_key=True),
    *_numbers("through"),
    CheckConstraint("sole", name="summed_has_one_row"),
)

#: Each book's entries by the quarter of an hour, on which every time zone's days begin.
entry_sums = Table(
    "entry_sums",
    metadata,
    *_words("owner_id", "book", "kind"),
    *_moments("starts_at"),
    *_numbers("entries", "amount"),
    PrimaryKeyConstraint("owner_id", "starts_at", "book", "kind"),
)

#: The same for paid steps. Each is counted once in every facet, so rows add and do not multiply.
usage_sums = Table(
    "usage_sums",
    metadata,
    *_words("owner_id", "book", "facet", "subject"),
    *_moments("starts_at"),
    *_numbers("steps", "base", "overage", "cut"),
    PrimaryKeyConstraint("owner_id", "book", "facet", "starts_at", "subject"),
)

#: Closed months. Each begins when, and with what, the one before it ended. None is ever changed.
statements = Table(
    "statements",
    metadata,
    *_words("owner_id", "book", "month", "time_zone"),
    *_numbers("number", "opening_balance", "closing_balance", "entries"),
    Column("previous_number", BigInteger),
    *_moments("starts_at", "ends_at", "closed_at"),
    Column("contents", LargeBinary, nullable=False),
    PrimaryKeyConstraint("owner_id", "book", "number"),
    UniqueConstraint("owner_id", "book", "month", name="statements_once_a_month"),
    UniqueConstraint(*_LINK, name="statements_as_links"),
    ForeignKeyConstraint(
        ["owner_id", "book", "previous_number", "starts_at", "opening_balance"],
        [f"statements.{name}" for name in _LINK],
        name="statements_chain",
    ),
    CheckConstraint(
        "number = coalesce(previous_number, 0) + 1 AND (number > 1 OR opening_balance = 0)",
        name="statements_have_no_gaps",
    ),
    CheckConstraint(
        "starts_at < ends_at AND ends_at <= closed_at", name="statements_close_once_over"
    ),
    Index("statements_by_end", "ends_at"),
)

#: Entries that were committed after their month had closed, and the statement that each is on.
late_entries = Table(
    "late_entries",
    metadata,
    *_words("owner_id", "book", "kind", "reference"),
    *_numbers("amount", "number"),
    *_moments("posted_at"),
    PrimaryKeyConstraint("owner_id", "book", "kind", "reference"),
)

#: An account changed its time zone in `month`. Its open months up to that one keep `time_zone`.
kept_months = Table(
    "kept_months",
    metadata,
    *_words("owner_id", "month", "time_zone"),
    PrimaryKeyConstraint("owner_id", "month"),
)
