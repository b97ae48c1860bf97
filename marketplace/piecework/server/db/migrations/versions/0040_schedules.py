"""Schedules and their runs."""

import sqlalchemy as sa
from alembic import op

revision = "0040"
down_revision = "0039"


def upgrade() -> None:
    _create_schedules()
    _create_runs()


def _create_schedules() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("source_key_id", sa.Text()),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("cron", sa.Text(), nullable=False),
        sa.Column("task", sa.LargeBinary()),
        sa.Column("batch", sa.LargeBinary()),
        sa.Column("next_at", sa.DateTime(timezone=True)),
        sa.Column("reason", sa.LargeBinary()),
        sa.Column("refusals", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("schedules_by_name", "schedules", ["account_id", "name"], unique=True)
    op.create_index("schedules_due", "schedules", ["next_at"])


def _create_runs() -> None:
    its_schedule = sa.ForeignKey("schedules.id", ondelete="CASCADE")
    op.create_table(
        "schedule_runs",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("schedule_id", sa.Text(), its_schedule, nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("by_hand", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text()),
        sa.Column("batch_id", sa.Text()),
        sa.Column("charge", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("error", sa.LargeBinary()),
        sa.Column("check_at", sa.DateTime(timezone=True)),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("schedule_runs_by_schedule", "schedule_runs", ["schedule_id", "id"])
    op.create_index("schedule_runs_once", "schedule_runs", ["idempotency_key"], unique=True)
    op.create_index(
        "schedule_runs_one_at_a_time",
        "schedule_runs",
        ["schedule_id"],
        unique=True,
        postgresql_where=sa.text("check_at IS NOT NULL"),
    )
