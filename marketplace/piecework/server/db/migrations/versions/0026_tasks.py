"""An attempt's input may refer to values that are stored with its task or an earlier result."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("input_origins", sa.Text(), nullable=True))
