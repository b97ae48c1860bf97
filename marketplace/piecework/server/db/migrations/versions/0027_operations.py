"""Which keys serve agents on NATS, columns for encrypted secrets, and unfunded accounts' usage.

A migration has no key, so the secrets are encrypted by the first server that starts.
"""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"

_SECRETS = (("listings", "signing_secret"), ("webhooks", "url"), ("webhooks", "secret"))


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
    for table, column in _SECRETS:
        using = f"convert_to({column}, 'UTF8')"
        op.alter_column(table, column, type_=sa.LargeBinary(), postgresql_using=using)
    op.add_column("versions", sa.Column("sealed_url", sa.LargeBinary()))
    op.add_column("deployment", sa.Column("sealed_key", sa.LargeBinary()))
    op.add_column(
        "deployment",
        sa.Column("has_sealed_secrets", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "unfunded_usage",
        sa.Column("account_id", sa.Text(), primary_key=True),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
    )
