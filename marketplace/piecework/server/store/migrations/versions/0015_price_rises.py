"""Price rises, and who was told of them."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "price_rises",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("listing_id", sa.Text(), nullable=False),
        sa.Column("capability_id", sa.Text(), nullable=False),
        sa.Column("old_price", sa.LargeBinary(), nullable=False),
        sa.Column("new_price", sa.LargeBinary(), nullable=False),
        sa.Column("effective_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("is_pending", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("is_announced", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.ForeignKeyConstraint(
            ["listing_id"],
            ["listings.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "price_rises_pending",
        "price_rises",
        ["listing_id", "capability_id"],
        unique=True,
        postgresql_where=sa.text("is_pending"),
    )
    op.create_index(
        "price_rises_unannounced",
        "price_rises",
        ["id"],
        unique=False,
        postgresql_where=sa.text("NOT is_announced"),
    )
    op.create_table(
        "price_notices",
        sa.Column("account_id", sa.Text(), nullable=False),
        sa.Column("rise_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["rise_id"],
            ["price_rises.id"],
        ),
        sa.PrimaryKeyConstraint("account_id", "rise_id"),
    )
