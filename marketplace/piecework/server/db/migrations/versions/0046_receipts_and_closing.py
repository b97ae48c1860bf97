"""Adds receipts, billing details, automatic top-ups, the mail outbox and closed accounts.

Top-ups that are already paid are numbered in the order of their payment.
"""

import sqlalchemy as sa
from alembic import op

revision = "0046"
down_revision = "0045"

_TABLES = (
    """
    CREATE TABLE topup_receipts (
        number bigint PRIMARY KEY,
        topup_id text NOT NULL UNIQUE,
        paid_at timestamptz NOT NULL,
        parties bytea
    )
    """,
    """
    INSERT INTO topup_receipts (number, topup_id, paid_at)
    SELECT row_number() OVER (ORDER BY paid_at, id), id, paid_at FROM topups WHERE status = 'paid'
    """,
    """
    CREATE TRIGGER append_only BEFORE DELETE OR TRUNCATE OR UPDATE OF number, topup_id, paid_at
    ON topup_receipts EXECUTE FUNCTION refuse_change()
    """,
    """
    CREATE TRIGGER issued_once BEFORE UPDATE ON topup_receipts
    FOR EACH ROW WHEN (OLD.parties IS NOT NULL) EXECUTE FUNCTION refuse_change()
    """,
    """
    CREATE UNIQUE INDEX topups_one_automatic_at_a_time ON topups (owner_id)
    WHERE session_id IS NULL AND status = 'open'
    """,
    """
    CREATE TABLE forfeits (
        id text PRIMARY KEY,
        owner_id text NOT NULL,
        book text NOT NULL,
        amount bigint NOT NULL CONSTRAINT forfeits_are_positive CHECK (amount > 0)
    )
    """,
    """
    CREATE TABLE billing_details (
        account_id text PRIMARY KEY REFERENCES accounts,
        legal_name text,
        address text,
        tax_id text
    )
    """,
    """
    CREATE TABLE auto_topups (
        account_id text PRIMARY KEY REFERENCES accounts,
        status text NOT NULL,
        reason text,
        threshold bigint NOT NULL,
        amount bigint NOT NULL,
        monthly_limit bigint NOT NULL,
        consented_at timestamptz NOT NULL,
        consented_by text NOT NULL,
        stripe_customer text,
        session_id text UNIQUE,
        url text,
        payment_method text,
        card text,
        due_at timestamptz NOT NULL
    )
    """,
    """
    CREATE TABLE mails (
        id text PRIMARY KEY,
        account_id text NOT NULL,
        recipient text NOT NULL,
        subject text NOT NULL,
        body bytea NOT NULL,
        tries integer NOT NULL,
        created_at timestamptz NOT NULL,
        due_at timestamptz NOT NULL
    )
    """,
    "CREATE INDEX mails_due ON mails (due_at)",
    """
    CREATE TABLE outages (
        listing_id text PRIMARY KEY REFERENCES listings,
        since timestamptz,
        told_at timestamptz
    )
    """,
    """
    CREATE TABLE erasures (
        account_id text PRIMARY KEY REFERENCES accounts,
        due_at timestamptz NOT NULL
    )
    """,
)


def upgrade() -> None:
    op.alter_column("topups", "session_id", nullable=True)
    op.add_column("accounts", sa.Column("closed_at", sa.DateTime(timezone=True)))
    for statement in _TABLES:
        op.execute(statement)
