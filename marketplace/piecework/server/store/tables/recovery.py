"""What a restore leaves for the operator to confirm, and what it must not undo."""

from sqlalchemy import ARRAY, Boolean, CheckConstraint, Column, Index, Table, Text, true

from piecework.server.store.tables.columns import flag, key, link, metadata, moment, words

#: The latest restore, if there has been one.
recovery = Table(
    "recovery",
    metadata,
    Column("sole", Boolean, primary_key=True, server_default=true()),
    #: What happened after this moment is missing from the books.
    moment("restored_to"),
    flag("payouts_confirmed"),
    flag("keys_confirmed"),
    CheckConstraint("sole", name="recovery_has_one_row"),
)

#: Accounts that came back with a restore, until the operator has confirmed the keys.
unconfirmed_accounts = Table(
    "unconfirmed_accounts", metadata, link("account_id", "accounts.id", primary_key=True)
)

#: Revocations, erasures and payouts. Each server also copies them to its home.
recovery_log = Table(
    "recovery_log",
    metadata,
    key(),
    words("kind"),
    Column("subjects", ARRAY(Text), nullable=False),
    words("detail", optional=True),
    moment("at"),
    Index("recovery_log_by_time", "at"),
)
