"""Accounts' defaults for tasks, customers' opinions of listings, and answer keys."""

import sqlalchemy as sa
from alembic import op

revision = "0030"
down_revision = "0029"


def upgrade() -> None:
    _add_opinions()
    _add_cases()
    _add_comparisons()


def _add_opinions() -> None:
    op.add_column("accounts", sa.Column("task_defaults", sa.LargeBinary()))
    op.create_table(
        "opinions",
        sa.Column("account_id", sa.Text(), primary_key=True),
        sa.Column("listing_id", sa.Text(), primary_key=True),
        sa.Column("capability_id", sa.Text(), primary_key=True),
        sa.Column("ratings", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("stars", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("forgiven_at", sa.DateTime(timezone=True)),
        sa.Column("probed_version_id", sa.Text()),
        sa.Column("probes", sa.Integer(), nullable=False, server_default="0"),
    )
    op.create_index("opinions_by_listing", "opinions", ["listing_id"])
    op.execute("""
        INSERT INTO opinions (account_id, listing_id, capability_id, ratings, stars)
        SELECT payer_id, listing_id, capability_id, count(*), sum(stars)
        FROM (
            SELECT DISTINCT r.task_id, r.stars, c.payer_id, c.listing_id, c.capability_id
            FROM ratings r JOIN charges c ON c.hold_id = r.task_id
            WHERE c.payer_id <> c.payee_id AND (c.base + c.overage > 0 OR c.waiver_id IS NOT NULL)
        ) AS rated
        GROUP BY payer_id, listing_id, capability_id
    """)


def _add_cases() -> None:
    op.create_table(
        "cases",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("capability_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("inputs", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("outputs", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("account_id", "capability_id", "digest"),
    )
    op.create_table(
        "case_results",
        sa.Column(
            "case_id", sa.Text(), sa.ForeignKey("cases.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("listing_id", sa.Text(), primary_key=True),
        sa.Column("version_id", sa.Text(), nullable=False),
        sa.Column("is_right", sa.Boolean()),
        sa.Column("was_paid", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("is_hidden", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sendings", sa.Integer(), nullable=False, server_default="1"),
        sa.Column("is_waiting", sa.Boolean(), nullable=False, server_default=sa.false()),
    )


def _add_comparisons() -> None:
    op.create_table(
        "comparisons",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("capability_id", sa.Text(), nullable=False),
        sa.Column("progress", sa.LargeBinary(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True)),
    )
    op.create_index("comparisons_by_account", "comparisons", ["account_id", "capability_id", "id"])
    op.create_index(
        "comparisons_running",
        "comparisons",
        ["account_id", "capability_id"],
        unique=True,
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
