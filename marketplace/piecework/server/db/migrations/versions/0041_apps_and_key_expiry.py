"""OAuth's clients, grants and tokens, apps' notes, and keys' suffixes, expiry and last use."""

import sqlalchemy as sa
from alembic import op

revision = "0041"
down_revision = "0040"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _extend_keys()
    _create_clients()
    _create_grants()
    op.add_column("notes", sa.Column("app_id", sa.Text(), nullable=False, server_default=""))


def _extend_keys() -> None:
    op.add_column("api_keys", sa.Column("suffix", sa.Text()))
    op.add_column("api_keys", sa.Column("expires_at", _TIME))
    op.add_column("api_keys", sa.Column("last_used_at", _TIME))
    op.add_column("api_keys", sa.Column("app", sa.LargeBinary()))
    op.create_index(
        "api_keys_by_expiry",
        "api_keys",
        ["expires_at"],
        postgresql_where=sa.text("expires_at IS NOT NULL AND revoked_at IS NULL"),
    )


def _create_clients() -> None:
    op.create_table(
        "oauth_clients",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("redirect_uris", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("secret_digest", sa.LargeBinary()),
        sa.Column("fresh_until", _TIME),
        sa.Column("is_approved", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("expires_at", _TIME, nullable=False),
    )
    op.create_index("oauth_clients_by_expiry", "oauth_clients", ["is_approved", "expires_at"])


def _create_grants() -> None:
    op.create_table(
        "oauth_grants",
        sa.Column("key_id", sa.Text(), sa.ForeignKey("api_keys.id"), primary_key=True),
        sa.Column("client_id", sa.Text(), sa.ForeignKey("oauth_clients.id"), nullable=False),
        sa.Column("code_digest", sa.LargeBinary(), nullable=False, unique=True),
        sa.Column("code_challenge", sa.Text(), nullable=False),
        sa.Column("redirect_uri", sa.Text(), nullable=False),
        sa.Column("refresh_digest", sa.LargeBinary()),
        sa.Column("refreshed_at", _TIME),
        sa.Column("expires_at", _TIME, nullable=False),
    )
    op.create_index("oauth_grants_by_client", "oauth_grants", ["client_id"])
    op.create_index("oauth_grants_by_expiry", "oauth_grants", ["expires_at"])
    op.create_table(
        "access_tokens",
        sa.Column("digest", sa.LargeBinary(), primary_key=True),
        sa.Column("key_id", sa.Text(), sa.ForeignKey("api_keys.id"), nullable=False),
        sa.Column("expires_at", _TIME, nullable=False),
    )
