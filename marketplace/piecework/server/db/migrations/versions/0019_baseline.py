"""The first stored format, from the parts in `baseline/`. Those files never change."""

from importlib import resources

from alembic import op
from sqlalchemy.util import await_

revision = "0019"
down_revision = None


def upgrade() -> None:
    folder = resources.files("piecework.server.db") / "migrations" / "baseline"
    # Only the driver's own `execute` takes several statements at once.
    driver = op.get_bind().connection.driver_connection
    for part in sorted(folder.iterdir(), key=lambda part: part.name):
        await_(driver.execute(part.read_text("utf-8")))  # type: ignore[union-attr]
