"""The probes, the findings on accuracy, and the records that are made from them."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0029"
down_revision = "0028"


def upgrade() -> None:
    _add_probes()
    _add_findings()
    _add_records()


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


def _add_findings() -> None:
    op.create_table(
        "findings",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("listing_id", sa.Text(), primary_key=True),
        sa.Column("version_id", sa.Text(), nullable=False),
        sa.Column("capability_id", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("customer_id", sa.Text(), nullable=False),
        sa.Column("case_id", sa.Text()),
        sa.Column("task_ids", ARRAY(sa.Text()), nullable=False),
        sa.Column("attempt_ids", ARRAY(sa.Text()), nullable=False),
        sa.Column("found_at", sa.DateTime(timezone=True), nullable=False),
    )
    against = sa.text("verdict <> 'right'")
    op.create_index("findings_against", "findings", ["listing_id", "id"], postgresql_where=against)
    op.create_table(
        "owed_refunds",
        sa.Column("step_id", sa.Text(), primary_key=True),
        sa.Column("task_id", sa.Text(), nullable=False),
    )


def _add_records() -> None:
    op.create_table(
        "new_evidence",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("capability_id", sa.Text(), nullable=False),
        sa.Column("evidence", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "accuracy_records",
        sa.Column("capability_id", sa.Text(), primary_key=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("saved_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("accuracy_records_by_time", "accuracy_records", ["saved_at"])
