"""What has been given back of each charge. The payer's wallet lock guards it."""

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    DateTime,
    Index,
    Table,
    Text,
    UniqueConstraint,
)

from piecework_metering.tables import metadata

refunds = Table(
    "refunds",
    metadata,
    Column("id", Text, primary_key=True),
    #: Shared by the rows of one refund that covers several charges.
    Column("request_id", Text, nullable=False),
    Column("request_digest", Text, nullable=False),
    Column("charge_id", Text, nullable=False),
    Column("hold_id", Text, nullable=False),
    Column("payer_id", Text, nullable=False),
    Column("payee_id", Text, nullable=False),
    #: What was left of the charge. No two of its refunds can start from the same.
    Column("left_before", BigInteger, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("cut", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("refunded_at", DateTime(timezone=True), nullable=False),
    UniqueConstraint("charge_id", "left_before"),
    Index("refunds_by_request", "request_id"),
    Index("refunds_by_hold", "hold_id"),
    CheckConstraint(
        "amount BETWEEN 1 AND left_before AND cut BETWEEN 0 AND amount", name="refunds_fit"
    ),
)
