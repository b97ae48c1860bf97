"""A listing's presentation, icon and example outputs, prices set outside manifests, deletion."""

import sqlalchemy as sa
from alembic import op

revision = "0035"
down_revision = "0034"


def upgrade() -> None:
    op.add_column("listings", sa.Column("presentation", sa.LargeBinary()))
    op.add_column("listings", sa.Column("prices", sa.LargeBinary()))
    op.add_column("listings", sa.Column("former_name", sa.Text()))
    op.create_table(
        "icons",
        sa.Column("listing_id", sa.Text(), sa.ForeignKey("listings.id"), primary_key=True),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("png", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "example_outputs",
        sa.Column("version_id", sa.Text(), primary_key=True),
        sa.Column("capability_id", sa.Text(), primary_key=True),
        sa.Column("example", sa.SmallInteger(), primary_key=True),
        sa.Column("output", sa.LargeBinary(), nullable=False),
        sa.Column("produced_at", sa.DateTime(timezone=True), nullable=False),
    )
