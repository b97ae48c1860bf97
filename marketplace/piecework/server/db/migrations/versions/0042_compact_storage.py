"""Stores charges, attempts and tasks compactly, by the parts in `compact_storage/`.

It rewrites the growing tables, inside the one transaction of an upgrade.
"""

from importlib import resources

import sqlalchemy as sa
from alembic import op
from sqlalchemy.util import await_

from piecework.server.db.compression import compress
from piecework_schemas.errors import Conflict

revision = "0042"
down_revision = "0041"

_POSTED = """
    CREATE TEMPORARY TABLE posted ON COMMIT DROP AS
    SELECT reference AS id, coalesce(min(id) FILTER (WHERE kind = 'fee'), min(id)) AS entry_id,
           sum(amount) FILTER (WHERE kind = 'fee') AS fee,
           sum(amount) FILTER (WHERE kind = 'cut') AS cut,
           min(from_owner) AS payer_id, min(to_owner) FILTER (WHERE kind = 'fee') AS payee_id
    FROM entries WHERE kind IN ('fee', 'cut') GROUP BY 1
"""
_MISPOSTED = sa.text("""
    SELECT min(id) FROM charges FULL JOIN posted USING (id)
    WHERE charges.id IS NULL OR coalesce(posted.cut, 0) <> charges.cut
       OR coalesce(fee, 0) <> base + overage - charges.cut
       OR posted.payer_id <> charges.payer_id OR posted.payee_id <> charges.payee_id
""")
#: At most 5,000 states and 16 MiB, or one state if that is larger.
_NEXT_STATES = sa.text("""
    SELECT id, state FROM (
        SELECT *, sum(octet_length(state)) OVER (ORDER BY id) - octet_length(state) AS before
        FROM (SELECT id, state FROM tasks WHERE id > :after ORDER BY id LIMIT 5000) AS batch
    ) AS measured WHERE before < 16 * 1024 * 1024 ORDER BY id
""")
_ADD_PACKED = sa.text(
    "INSERT INTO packed SELECT * FROM unnest(CAST(:ids AS text[]), CAST(:states AS bytea[]))"
)


def upgrade() -> None:
    op.execute("LOCK tasks, attempts, holds, charges, entries")
    op.execute("SET LOCAL work_mem = '32MB'")
    _require_entries_of_charges()
    _run("1_ledger.sql")
    _run("2_payloads.sql")
    _pack_states()
    _run("3_tasks.sql")


def _require_entries_of_charges() -> None:
    """They are about to be derived from the charges, which would hide any difference."""
    op.execute(_POSTED)
    if step_id := op.get_bind().scalar(_MISPOSTED):
        raise Conflict(
            f"The ledger's entries for {step_id} do not match its charge, so nothing was migrated. "
            "The last release still runs on this database, and its `piecework audit` lists every "
            "difference. Restore a backup from before the damage, or correct those rows in SQL, "
            "and start again."
        )


def _pack_states() -> None:
    op.execute("CREATE TEMPORARY TABLE packed (id text, state bytea)")
    connection, ids = op.get_bind(), [""]
    while rows := connection.execute(_NEXT_STATES, {"after": ids[-1]}).all():
        ids, states = [row.id for row in rows], [compress(row.state) for row in rows]
        connection.execute(_ADD_PACKED, {"ids": ids, "states": states})


def _run(part: str) -> None:
    file = resources.files("piecework.server.db") / "migrations" / "compact_storage" / part
    # Only the driver's own `execute` takes several statements at once.
    driver = op.get_bind().connection.driver_connection
    await_(driver.execute(file.read_text("utf-8")))  # type: ignore[union-attr]
