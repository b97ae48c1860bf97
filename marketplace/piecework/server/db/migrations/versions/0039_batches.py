"""Batches and their rows."""

import sqlalchemy as sa
from alembic import op

revision = "0039"
down_revision = "0038"


def upgrade() -> None:
    _add_batches()
    _add_rows()


def _add_batches() -> None:
    op.create_table(
        "batches",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("source_key_id", sa.Text()),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("request_digest", sa.Text(), nullable=False),
        sa.Column("source", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("plan", sa.LargeBinary(), nullable=False),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("progress", sa.LargeBinary(), nullable=False),
        sa.Column("max_price", sa.BigInteger()),
        sa.Column("concurrency", sa.Integer()),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("batches_by_account", "batches", ["account_id", "id"])
    op.create_index(
        "batches_by_idempotency_key", "batches", ["account_id", "idempotency_key"], unique=True
    )
    op.create_index(
        "batches_due", "batches", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL")
    )


def _add_rows() -> None:
    op.create_table(
        "batch_rows",
        sa.Column(
            "batch_id", sa.Text(), sa.ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("shape", sa.Integer()),
        sa.Column("tries", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("charge", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("task_id", sa.Text()),
        sa.Column("earlier_task_ids", sa.ARRAY(sa.Text())),
        sa.Column("input_digest", sa.LargeBinary()),
        sa.Column("cells", sa.LargeBinary()),
        sa.Column("output", sa.LargeBinary()),
        sa.Column("error", sa.LargeBinary()),
    )
    op.create_index(
        "batch_rows_by_task",
        "batch_rows",
        ["task_id"],
        postgresql_where=sa.text("task_id IS NOT NULL"),
    )
