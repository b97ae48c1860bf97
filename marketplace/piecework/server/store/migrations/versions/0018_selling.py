"""Sums of attempts, and imports under review."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "attempt_sums",
        sa.Column("listing_id", sa.Text(), primary_key=True),
        sa.Column("starts_at", sa.DateTime(timezone=True), primary_key=True),
        sa.Column("outcome", sa.Text(), primary_key=True),
        sa.Column("band", sa.SmallInteger(), primary_key=True),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("elapsed_ms", sa.BigInteger(), nullable=False),
        sa.Column("first_id", sa.Text(), nullable=False),
        sa.Column("last_id", sa.Text(), nullable=False),
    )
    op.create_table(
        "attempts_summed",
        sa.Column("sole", sa.Boolean(), primary_key=True),
        sa.Column("through", sa.Text(), nullable=False),
        sa.Column("unfinished", sa.ARRAY(sa.Text()), nullable=False),
        sa.CheckConstraint("sole", name="attempts_summed_has_one_row"),
    )
    op.execute("INSERT INTO attempts_summed VALUES (true, '', '{}')")
    op.create_table(
        "import_reviews",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=True),
        sa.Column("sealed", sa.LargeBinary(), nullable=True),
        sa.Column("draft", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("import_reviews_by_account", "import_reviews", ["account_id", "id"])
