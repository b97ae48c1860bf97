"""Notes the names whose proposal was withdrawn or displaced."""

import sqlalchemy as sa
from alembic import op

revision = "0037"
down_revision = "0036"


def upgrade() -> None:
    op.create_table(
        "replaced_proposals",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("replaced_at", sa.DateTime(timezone=True), nullable=False),
    )
