"""Sessions that end with their key, confirmed addresses, ordered turns and waived contests."""

import json
from collections import Counter
from hashlib import sha256

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"

_TASKS_AT_ONCE = 50
_NAMING_A_CONVERSATION = sa.text("""
    SELECT id, account_id, "order" FROM tasks
    WHERE id > :after AND position('"conversation"'::bytea IN "order") > 0
    ORDER BY id LIMIT :count
""")
_NUMBER = sa.text("UPDATE tasks SET conversation = :conversation, turn = :turn WHERE id = :id")


def upgrade() -> None:
    _tie_sessions_to_keys()
    op.add_column("logins", _flag("email_confirmed"))
    # Tasks that are erased already can still be contested, as their customers were told.
    op.add_column("tasks", _flag("contest_waived"))
    op.add_column("tasks", sa.Column("conversation", sa.Text()))
    op.add_column("tasks", sa.Column("turn", sa.Integer()))
    _number_turns()
    op.create_index(
        "tasks_by_turn",
        "tasks",
        ["account_id", "conversation", "turn"],
        unique=True,
        postgresql_where=sa.text("conversation IS NOT NULL"),
    )


def _tie_sessions_to_keys() -> None:
    """Stored links, and the sessions that they began, do not say which key made them. They end."""
    for table in ("api_keys", "webhooks"):
        op.add_column(table, sa.Column("made_by", sa.Text()))
    for table in ("logins", "sessions", "sign_in_links"):
        op.add_column(table, sa.Column("key_id", sa.Text()))
    purpose = sa.Column("purpose", sa.Text(), nullable=False, server_default="sign_in")
    op.add_column("sign_in_links", purpose)
    op.alter_column("sign_in_links", "purpose", server_default=None)
    op.execute("UPDATE sign_in_links SET expires_at = 'epoch'")
    op.execute("""
        UPDATE sessions SET expires_at = 'epoch'
        WHERE trusted_until IS NOT NULL OR account_id = 'account_operator'
    """)


def _number_turns() -> None:
    connection, after = op.get_bind(), ""
    counts: Counter[tuple[str, str]] = Counter()
    while rows := connection.execute(
        _NAMING_A_CONVERSATION, {"after": after, "count": _TASKS_AT_ONCE}
    ).all():
        turns = []
        for row in rows:
            order = json.loads(row.order)
            if name := order["request"].get("conversation"):
                depth = (order.get("parent") or {}).get("depth", 0)
                key = sha256(f"{depth} {name}".encode()).hexdigest()
                counts[row.account_id, key] += 1
                turns.append(
                    {"id": row.id, "conversation": key, "turn": counts[row.account_id, key]}
                )
        if turns:
            connection.execute(_NUMBER, turns)
        after = rows[-1].id


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
