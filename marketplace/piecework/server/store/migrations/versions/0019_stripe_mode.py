"""Whether the books' money at Stripe is real."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "stripe_mode",
        sa.Column("sole", sa.Boolean(), primary_key=True),
        sa.Column("livemode", sa.Boolean(), nullable=False),
        sa.CheckConstraint("sole", name="stripe_mode_has_one_row"),
    )
