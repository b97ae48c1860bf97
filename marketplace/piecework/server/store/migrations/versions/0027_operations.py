"""Changes to the tables of operations."""

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    pass
