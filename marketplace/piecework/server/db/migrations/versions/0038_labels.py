"""Tasks' metadata and its index, budgets by label, and holds that count against several budgets."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0038"
down_revision = "0037"


def upgrade() -> None:
    _label_tasks()
    _add_label_budgets()
    op.add_column("holds", sa.Column("budget_ids", ARRAY(sa.Text())))
    op.execute("UPDATE holds SET budget_ids = ARRAY[budget_id] WHERE budget_id IS NOT NULL")
    op.drop_column("holds", "budget_id")
    op.execute(
        "DROP FUNCTION IF EXISTS open_tasks(json, bytea[], bytea[], bigint[], text[], json, json)"
    )


def _label_tasks() -> None:
    op.add_column("tasks", sa.Column("metadata", JSONB()))
    op.create_index(
        "tasks_unsuccessful",
        "tasks",
        ["account_id", "id"],
        postgresql_where=sa.text("status IN ('partial', 'failed', 'cancelled')"),
    )
    op.create_table(
        "task_labels",
        sa.Column("account_id", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), primary_key=True),
        sa.Column("task_id", sa.Text(), primary_key=True),
    )


def _add_label_budgets() -> None:
    op.create_table(
        "label_budgets",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text()),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("period", sa.Text(), nullable=False),
    )
    op.create_index(
        "label_budgets_by_label", "label_budgets", ["owner_id", "key", "value"], unique=True
    )
    op.alter_column("budgets", "key_id", nullable=True)
    for name in ("label_key", "label_value", "period"):
        op.add_column("budgets", sa.Column(name, sa.Text()))
