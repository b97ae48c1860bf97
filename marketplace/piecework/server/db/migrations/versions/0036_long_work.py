"""The results that HTTP agents post after they have answered 202."""

import sqlalchemy as sa
from alembic import op

revision = "0036"
down_revision = "0035"


def upgrade() -> None:
    op.create_table(
        "posted_results",
        sa.Column("attempt_id", sa.Text(), primary_key=True),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text()),
        sa.Column("body", sa.LargeBinary()),
        sa.Column("posted_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("posted_results_by_time", "posted_results", ["posted_at"])
    op.create_index(
        "posted_results_unread",
        "posted_results",
        ["attempt_id"],
        postgresql_where=sa.text("body IS NOT NULL"),
    )
