"""Erasing old tasks, and which release wrote the functions."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "routines",
        sa.Column("sole", sa.Boolean(), primary_key=True),
        sa.Column("release", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.CheckConstraint("sole", name="routines_has_one_row"),
    )
    op.execute("INSERT INTO routines VALUES (true, '0', '')")
    op.create_table(
        "tasks_erased",
        sa.Column("sole", sa.Boolean(), primary_key=True),
        sa.Column("through", sa.Text(), nullable=False),
        sa.CheckConstraint("sole", name="tasks_erased_has_one_row"),
    )
    op.execute("INSERT INTO tasks_erased VALUES (true, '')")
    op.create_table("spared_tasks", sa.Column("task_id", sa.Text(), primary_key=True))
    op.create_index(
        "files_by_task", "files", ["task_id"], postgresql_where=sa.text("task_id IS NOT NULL")
    )
    op.alter_column("tasks", "order", nullable=True)
    op.alter_column("attempts", "input", nullable=True)
