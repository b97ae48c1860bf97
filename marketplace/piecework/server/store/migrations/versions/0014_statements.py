"""Monthly statements, and the sums that they and the reports are read from."""

from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    _create_sums()
    _create_statements()
    _create_late_entries()
    for table in ("statements", "late_entries"):
        op.execute(
            f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "EXECUTE FUNCTION refuse_change()"
        )
    free = sa.text("base = 0 AND overage = 0")
    for side in ("payer", "payee"):
        columns = [f"{side}_id", "charged_at"]
        op.create_index(f"free_charges_by_{side}", "charges", columns, postgresql_where=free)


def _words(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _numbers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger(), nullable=False) for name in names]


def _moments(*names: str) -> list[sa.Column[datetime]]:
    return [sa.Column(name, sa.DateTime(timezone=True), nullable=False) for name in names]


def _create_sums() -> None:
    op.create_table(
        "summed",
        sa.Column("sole", sa.Boolean(), primary_key=True),
        *_numbers("through"),
        sa.CheckConstraint("sole", name="summed_has_one_row"),
    )
    op.execute("INSERT INTO summed VALUES (true, 0)")
    op.create_table(
        "entry_sums",
        *_words("owner_id", "book", "kind"),
        *_moments("starts_at"),
        *_numbers("entries", "amount"),
        sa.PrimaryKeyConstraint("owner_id", "starts_at", "book", "kind"),
    )
    op.create_table(
        "usage_sums",
        *_words("owner_id", "book", "facet", "subject"),
        *_moments("starts_at"),
        *_numbers("steps", "base", "overage", "cut"),
        sa.PrimaryKeyConstraint("owner_id", "book", "facet", "starts_at", "subject"),
    )


def _create_statements() -> None:
    link = ["owner_id", "book", "number", "ends_at", "closing_balance"]
    op.create_table(
        "statements",
        *_words("owner_id", "book", "month", "time_zone"),
        *_numbers("number", "opening_balance", "closing_balance", "entries"),
        sa.Column("previous_number", sa.BigInteger()),
        *_moments("starts_at", "ends_at", "closed_at"),
        sa.Column("contents", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("owner_id", "book", "number"),
        sa.UniqueConstraint("owner_id", "book", "month", name="statements_once_a_month"),
        sa.UniqueConstraint(*link, name="statements_as_links"),
        sa.ForeignKeyConstraint(
            ["owner_id", "book", "previous_number", "starts_at", "opening_balance"],
            [f"statements.{name}" for name in link],
            name="statements_chain",
        ),
        sa.CheckConstraint(
            "number = coalesce(previous_number, 0) + 1 AND (number > 1 OR opening_balance = 0)",
            name="statements_have_no_gaps",
        ),
        sa.CheckConstraint(
            "starts_at < ends_at AND ends_at <= closed_at", name="statements_close_once_over"
        ),
    )
    op.create_index("statements_by_end", "statements", ["ends_at"])


def _create_late_entries() -> None:
    op.create_table(
        "late_entries",
        *_words("owner_id", "book", "kind", "reference"),
        *_numbers("amount", "number"),
        *_moments("posted_at"),
        sa.PrimaryKeyConstraint("owner_id", "book", "kind", "reference"),
    )
