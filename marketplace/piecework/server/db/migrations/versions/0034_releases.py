"""Releases: a listing's upcoming and standby versions, and what has become of each version."""

import sqlalchemy as sa
from alembic import op

revision = "0034"
down_revision = "0033"


def upgrade() -> None:
    op.add_column("listings", sa.Column("upcoming_version_id", sa.Text()))
    op.add_column("listings", sa.Column("standby_version_id", sa.Text()))
    op.add_column("listings", sa.Column("canary_percent", sa.SmallInteger()))
    op.add_column("listings", sa.Column("access", sa.LargeBinary()))
    for name in ("live_at", "canary_at", "checked_until"):
        op.add_column("versions", sa.Column(name, sa.DateTime(timezone=True)))
    op.add_column("versions", sa.Column("withdrawal", sa.Text()))
    op.add_column("versions", sa.Column("reason", sa.Text()))
    # Until now, publishing a version made it the one that serves.
    op.execute("UPDATE versions SET live_at = published_at")
