"""The probes, the findings on accuracy, and the records that are made from them."""

import sqlalchemy as sa
from alembic import op

revision = "0029"
down_revision = "0028"


def upgrade() -> None:
    _add_probes()


def _add_probes() -> None:
    op.create_table(
        "probes",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("version_id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("origin_id", sa.Text()),
        sa.Column("probe", sa.LargeBinary()),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    unanswered, copied = sa.text("status <> 'answered'"), sa.text("origin_id IS NOT NULL")
    op.create_index("probes_due", "probes", ["status", "due_at"], postgresql_where=unanswered)
    op.create_index("probes_by_origin", "probes", ["origin_id"], postgresql_where=copied)
    op.execute("INSERT INTO wallets (owner_id) VALUES ('account_platform') ON CONFLICT DO NOTHING")
