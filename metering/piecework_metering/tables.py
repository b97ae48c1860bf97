"""The books. Every amount is in micro-units, and each invariant is also a constraint."""

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    DateTime,
    Identity,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
)

metadata = MetaData()

#: The record. An entry has two sides, so it cannot be unbalanced; none is ever changed.
entries = Table(
    "entries",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("kind", Text, nullable=False),
    Column("reference", Text, nullable=False),
    Column("from_owner", Text, nullable=False),
    Column("from_book", Text, nullable=False),
    Column("to_owner", Text, nullable=False),
    Column("to_book", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("posted_at", DateTime(timezone=True), nullable=False),
    CheckConstraint("amount > 0", name="entries_move_money"),
)

#: The sum of each wallet's entries. Only these can be overdrawn, so only these are locked.
wallets = Table(
    "wallets",
    metadata,
    Column("owner_id", Text, primary_key=True),
    Column("balance", BigInteger, nullable=False, server_default="0"),
    Column("held", BigInteger, nullable=False, server_default="0"),
    CheckConstraint("held BETWEEN 0 AND balance", name="wallets_cover_their_holds"),
)

#: The sums of all other books, in shards so that processes do not queue for the platform's row.
tallies = Table(
    "tallies",
    metadata,
    Column("owner_id", Text, primary_key=True),
    Column("book", Text, primary_key=True),
    Column("shard", SmallInteger, primary_key=True),
    Column("amount", BigInteger, nullable=False),
)

#: Money set aside in a wallet. Charges draw on it, and its release frees the rest.
holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("spent", BigInteger, nullable=False),
    Column("released_at", DateTime(timezone=True)),
    CheckConstraint("spent BETWEEN 0 AND amount", name="holds_cover_their_charges"),
)

#: One a step at most, because its id is the step's.
charges = Table(
    "charges",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hold_id", Text, nullable=False),
    Column("payer_id", Text, nullable=False),
    Column("payee_id", Text, nullable=False),
    Column("base", BigInteger, nullable=False),
    Column("overage", BigInteger, nullable=False),
    Column("take_basis_points", Integer, nullable=False),
    Column("cut", BigInteger, nullable=False),
    Column("charged_at", DateTime(timezone=True), nullable=False),
    CheckConstraint("base >= 0 AND overage >= 0", name="charges_are_not_negative"),
    CheckConstraint("take_basis_points BETWEEN 0 AND 10000", name="charges_have_a_rate"),
    CheckConstraint(
        "cut = div((base + overage)::numeric * take_basis_points, 10000)",
        name="charges_are_split_by_their_rate",
    ),
)

#: Money that the operator granted, and why.
credits = Table(
    "credits",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("granted_at", DateTime(timezone=True), nullable=False),
    CheckConstraint("amount > 0", name="credits_are_positive"),
)
