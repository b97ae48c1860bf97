"""Accounts' defaults for tasks, customers' opinions of listings, and answer keys."""

import sqlalchemy as sa
from alembic import op

revision = "0030"
down_revision = "0029"


def upgrade() -> None:
    op.add_column("accounts", sa.Column("task_defaults", sa.LargeBinary()))
    op.create_table(
        "opinions",
        sa.Column("account_id", sa.Text(), primary_key=True),
        sa.Column("listing_id", sa.Text(), primary_key=True),
        sa.Column("capability_id", sa.Text(), primary_key=True),
        sa.Column("ratings", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("stars", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("forgiven_at", sa.DateTime(timezone=True)),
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
