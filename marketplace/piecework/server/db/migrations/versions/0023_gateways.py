"""Whether a gateway's client has been told of its task, or has given it up.

Also the imported operations that overwrite or delete, which a credential is withheld from.
"""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"

_DELETING_WORDS = {"delete", "destroy", "drop", "erase", "purge", "remove", "wipe"}


def upgrade() -> None:
    # Earlier tasks count as delivered, so that none of them is cancelled or handed on.
    op.add_column(
        "tasks", sa.Column("delivered", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.alter_column("tasks", "delivered", server_default=sa.false())
    op.add_column("tasks", sa.Column("abandoned_at", sa.DateTime(timezone=True)))
    op.add_column(
        "upstream_credentials",
        sa.Column("withheld", sa.ARRAY(sa.Text()), nullable=False, server_default=sa.text("'{}'")),
    )
    connection = op.get_bind()
    keyed = "FROM imports WHERE listing IN (SELECT listing FROM upstream_credentials)"
    for listing in connection.scalars(sa.text(f"SELECT listing {keyed}")).all():
        read = sa.text("SELECT baseline FROM imports WHERE listing = :listing")
        baseline = connection.execute(read, {"listing": listing}).scalar_one()
        connection.execute(
            sa.text("UPDATE upstream_credentials SET withheld = :ids WHERE listing = :listing"),
            {"ids": _destructive_ids(baseline), "listing": listing},
        )


def _destructive_ids(stored: bytes) -> list[str]:
    """A baseline has an operation's method and name, but not an MCP tool's annotations."""
    baseline, ids = json.loads(stored), []
    for name, id in baseline["ids"].items():
        routes = baseline["operations"].get(name, {}).get("route", {}).values()
        methods = {each.get("method", "GET") for each in routes if _is_http(each)}
        words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
        if methods & {"PUT", "PATCH", "DELETE"} or (
            methods <= {"POST"} and words & _DELETING_WORDS
        ):
            ids.append(id)
    return ids


def _is_http(route: object) -> bool:
    return isinstance(route, dict) and "path" in route
