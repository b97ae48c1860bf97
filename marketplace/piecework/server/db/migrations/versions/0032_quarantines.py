"""Quarantines of listings, and refunds of all of a listing's customers."""

import sqlalchemy as sa
from alembic import op

revision = "0032"
down_revision = "0031"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _create_quarantines()
    _create_bulk_refunds()


def _create_quarantines() -> None:
    op.create_table(
        "quarantines",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("listing_id", sa.Text(), sa.ForeignKey("listings.id"), nullable=False),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("capability_ids", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("inputs", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("outputs", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("needs_decision", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("history", sa.LargeBinary(), nullable=False),
        sa.Column("started_at", _TIME, nullable=False),
        sa.Column("wrong_since", _TIME),
        sa.Column("frozen_until", _TIME),
    )
    op.create_index("quarantines_by_account", "quarantines", ["account_id", "id"])
    op.create_index(
        "quarantines_once",
        "quarantines",
        ["listing_id"],
        unique=True,
        postgresql_where=sa.text("status <> 'released'"),
    )


def _create_bulk_refunds() -> None:
    op.create_table(
        "bulk_refunds",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("listing_id", sa.Text(), sa.ForeignKey("listings.id"), nullable=False),
        sa.Column("seller_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("since", _TIME, nullable=False),
        sa.Column("until", _TIME, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("request_key", sa.Text(), unique=True),
        sa.Column("request_digest", sa.Text(), nullable=False),
        sa.Column("planned", sa.LargeBinary(), nullable=False),
        sa.Column("refunded", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("reached_at", _TIME, nullable=False),
        sa.Column("reached_id", sa.Text(), nullable=False),
        sa.Column("needs_another_pass", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("due_at", _TIME),
    )
    op.create_index(
        "bulk_refunds_due",
        "bulk_refunds",
        ["due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
