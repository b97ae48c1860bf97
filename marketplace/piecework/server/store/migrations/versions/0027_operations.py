"""Which keys serve agents on NATS."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    op.add_column(
        "api_keys",
        sa.Column("serves_agents", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    # Agents that stay connected through the upgrade do not ask for credentials again.
    op.execute("""
        UPDATE api_keys SET serves_agents = true
        WHERE revoked_at IS NULL AND 'sell' = ANY(scopes)
          AND account_id IN (SELECT account_id FROM listings)
    """)
