"""Adds the versions of the operator's terms, and each account's consent to them."""

import sqlalchemy as sa
from alembic import op

revision = "0043"
down_revision = "0042"


def upgrade() -> None:
    op.create_table(
        "terms",
        sa.Column("version", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("terms", sa.Text()),
        sa.Column("privacy", sa.Text()),
        sa.Column("published_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "consents",
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("terms_version", sa.Integer(), sa.ForeignKey("terms.version"), primary_key=True),
        sa.Column("member_id", sa.Text(), primary_key=True),
        sa.Column("accepted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
    )
