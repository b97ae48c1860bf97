"""Meters are billed pro rata, the default time-out is longer, and hires keep customers apart.

Charges keep their amounts. What the router learnt from bills by the started block is corrected,
and the versions that were published with the shorter default are marked. A conversation that an
agent held for one customer is given to that customer.
"""

import json
from collections import defaultdict
from decimal import Decimal
from math import ceil
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"

#: Places in a stored tally.
_VERIFIED, _OVERAGE_SHARES, _NEAR_CEILING = 0, 2, 3
_METERED_PROFILES = sa.text("""
    SELECT profiles.listing_id, capability_id, profile, manifest
    FROM profiles
    JOIN listings ON listings.id = profiles.listing_id
    JOIN versions ON versions.id = listings.current_version_id
    WHERE position('"per"'::bytea IN manifest) > 0
""")
_SAVE = sa.text("""
    UPDATE profiles SET profile = :profile
    WHERE listing_id = :listing_id AND capability_id = :capability_id
""")
_HIRED_IN_CONVERSATIONS = sa.text("""
    SELECT hired.account_id, hired."order", first.account_id AS end_customer_id
    FROM tasks AS hired JOIN tasks AS first ON first.id = hired.trace_id
    WHERE hired.trace_id <> hired.id AND position('"conversation":"'::bytea IN hired."order") > 0
""")
_GIVE = sa.text("""
    UPDATE conversations SET end_customer_id = :end_customer_id
    WHERE customer_id = :hirer_id AND name = :name AND customer_id <> :end_customer_id
""")


def upgrade() -> None:
    _mark_versions()
    _correct_profiles()
    _separate_hired_conversations()


def _mark_versions() -> None:
    mark = "had_short_default_timeout"
    op.add_column("versions", sa.Column(mark, sa.Boolean, nullable=False, server_default=sa.true()))
    op.alter_column("versions", mark, server_default=sa.false())


def _correct_profiles() -> None:
    connection = op.get_bind()
    for row in connection.execute(_METERED_PROFILES).all():
        for capability in json.loads(row.manifest)["capabilities"]:
            if capability["id"] == row.capability_id and (excess := _rounding_share(capability)):
                key = {"listing_id": row.listing_id, "capability_id": row.capability_id}
                connection.execute(_SAVE, {**key, "profile": _corrected(row.profile, excess)})


def _rounding_share(capability: dict[str, Any]) -> float:
    """The most that rounding up to blocks added to a bill, as a share of the highest overage."""
    price = capability["price"]
    seconds = max(0, ceil(capability["timeout_seconds"]) - price["included_seconds"])
    calls = max(0, capability["max_tool_calls"] - price["included_tool_calls"])
    highest = seconds * Decimal(price["per_second"]) + calls * Decimal(price["per_tool_call"])
    rounding = Decimal(0)
    for meter in price["meters"].values():
        highest += ceil((meter["cap"] - meter["included"]) / meter["per"]) * Decimal(meter["price"])
        rounding += Decimal(meter["price"]) * (meter["per"] - 1) / meter["per"]
    return float(rounding / highest) if highest else 0


def _corrected(stored: bytes, excess: float) -> bytes:
    """Every tally falls by the same factor, because the shared one is a sum of the others."""
    profile = json.loads(stored)
    shared = profile["shared"]
    if (learnt := shared[_OVERAGE_SHARES]) > 0:
        kept = max(0, 1 - excess * shared[_VERIFIED] / learnt)
        customers = (dealings[0] for dealings in profile["customers"].values())
        for tally in filter(None, (shared, profile["heyday"], *customers)):
            tally[_OVERAGE_SHARES] *= kept
            tally[_NEAR_CEILING] *= kept
    return json.dumps(profile).encode()


def _separate_hired_conversations() -> None:
    """A state that several customers shared stays with the hirer, and reaches none of them."""
    op.add_column(
        "conversations", sa.Column("end_customer_id", sa.Text, nullable=False, server_default="")
    )
    op.drop_index("conversations_by_name")
    columns = ["customer_id", "name", "listing_id", "end_customer_id"]
    op.create_index("conversations_by_name", "conversations", columns, unique=True)
    connection = op.get_bind()
    served: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for row in connection.execute(_HIRED_IN_CONVERSATIONS):
        if name := json.loads(row.order)["request"].get("conversation"):
            served[row.account_id, name].add(row.end_customer_id)
    for (hirer_id, name), (end_customer_id, *others) in served.items():
        if not others:
            given = {"hirer_id": hirer_id, "name": name, "end_customer_id": end_customer_id}
            connection.execute(_GIVE, given)
