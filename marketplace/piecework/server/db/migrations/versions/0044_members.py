"""Members and invitations. Each account gets a first member, who has its login and its keys."""

import sqlalchemy as sa
from alembic import op

revision = "0044"
down_revision = "0043"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _create_members()
    _create_invitations()
    for table in ("logins", "sessions", "sign_in_links"):
        op.drop_constraint(f"{table}_account_id_fkey", table)
        op.alter_column(table, "account_id", new_column_name="member_id")
        op.create_foreign_key(None, table, "members", ["member_id"], ["id"])
    op.execute("ALTER INDEX sessions_by_account RENAME TO sessions_by_member")
    op.create_index("logins_by_email", "logins", [sa.text("lower(email)")])
    op.add_column("api_keys", sa.Column("member_id", sa.Text(), sa.ForeignKey("members.id")))
    op.execute("UPDATE api_keys SET member_id = account_id")
    op.alter_column("api_keys", "member_id", nullable=False)
    op.add_column("webhooks", sa.Column("member_id", sa.Text(), sa.ForeignKey("members.id")))
    op.execute("UPDATE webhooks SET member_id = account_id")
    op.alter_column("webhooks", "member_id", nullable=False)


def _create_members() -> None:
    op.create_table(
        "members",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("removed_at", _TIME),
    )
    op.execute("INSERT INTO members SELECT id, id, name, 'owner', created_at FROM accounts")
    op.create_index("members_by_account", "members", ["account_id"])
    is_live = sa.text("removed_at IS NULL")
    op.create_index("members_by_name", "members", ["name"], unique=True, postgresql_where=is_live)


def _create_invitations() -> None:
    op.create_table(
        "invitations",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("digest", sa.LargeBinary(), nullable=False, unique=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("invited_by", sa.Text(), sa.ForeignKey("members.id"), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("email", sa.Text()),
        sa.Column("key_id", sa.Text()),
        sa.Column("expires_at", _TIME, nullable=False),
    )
    op.create_index("invitations_by_account", "invitations", ["account_id"])
