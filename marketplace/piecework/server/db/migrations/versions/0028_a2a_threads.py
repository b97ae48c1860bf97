"""The listing and the context of each A2A task, which were held only in its idempotency key."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("a2a_listing", sa.Text()))
    op.add_column("tasks", sa.Column("a2a_context", sa.Text()))
    # The keys stay as they are, so that a message which is sent again still finds its task.
    op.execute(r"""
        UPDATE tasks SET a2a_listing = split_part(idempotency_key, E'\n', 2),
                         a2a_context = split_part(idempotency_key, E'\n', 3)
        WHERE idempotency_key LIKE E'a2a\n%\n%\n%'
    """)
    op.create_index(
        "tasks_by_a2a_listing",
        "tasks",
        ["account_id", "a2a_listing", "id"],
        postgresql_where=sa.text("a2a_listing IS NOT NULL"),
    )
