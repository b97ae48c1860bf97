"""Whether a gateway's client has been told of its task, or has given it up."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    # Earlier tasks count as delivered, so that none of them is cancelled or handed on.
    op.add_column(
        "tasks", sa.Column("delivered", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.alter_column("tasks", "delivered", server_default=sa.false())
    op.add_column("tasks", sa.Column("abandoned_at", sa.DateTime(timezone=True)))
