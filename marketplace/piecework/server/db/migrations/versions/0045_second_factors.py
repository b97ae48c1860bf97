"""Second factors, and whether a session has passed its member's."""

import sqlalchemy as sa
from alembic import op

revision = "0045"
down_revision = "0044"


def upgrade() -> None:
    op.create_table(
        "second_factors",
        sa.Column("member_id", sa.Text(), sa.ForeignKey("members.id"), primary_key=True),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.Column("last_step", sa.BigInteger(), nullable=False),
        sa.Column("recovery_digests", sa.ARRAY(sa.LargeBinary()), nullable=False),
    )
    op.add_column(
        "sessions",
        sa.Column("passed_second_factor", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
