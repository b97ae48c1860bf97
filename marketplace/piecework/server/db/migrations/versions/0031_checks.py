"""Checkers' fees, the operator's spending on the judge, and the runs of versions' examples."""

import sqlalchemy as sa
from alembic import op

revision = "0031"
down_revision = "0030"


def upgrade() -> None:
    _add_checker_fees()
    op.create_table("judge_spending", sa.Column("spent", sa.BigInteger(), nullable=False))
    op.execute("INSERT INTO judge_spending VALUES (0)")
    op.create_table(
        "example_runs",
        sa.Column("version_id", sa.Text(), primary_key=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("retries", sa.Integer(), nullable=False),
        sa.Column("results", sa.LargeBinary()),
    )


def _add_checker_fees() -> None:
    ids = ("step_id", "listing_id", "customer_id", "payer_id", "payee_id")
    op.create_table(
        "checker_fees",
        sa.Column("id", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ids),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("checked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("was_refused", sa.Boolean(), nullable=False),
        sa.Column("is_covered", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("paid_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint("amount >= 0", name="checker_fees_are_not_negative"),
        sa.CheckConstraint("is_covered OR paid_at IS NULL", name="checker_fees_wait_for_a_sale"),
    )
    owed, due = sa.text("NOT is_covered"), sa.text("is_covered AND paid_at IS NULL")
    pair = ["listing_id", "customer_id"]
    op.create_index("checker_fees_owed", "checker_fees", pair, postgresql_where=owed)
    op.create_index("checker_fees_due", "checker_fees", ["id"], postgresql_where=due)
