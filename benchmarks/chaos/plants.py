"""Faults that are planted to try the checker: one for each invariant, and none that stays."""

# ruff: noqa: S608

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from benchmarks.chaos.books import read_books
from benchmarks.chaos.checker import INVARIANTS, RESUMPTION_SECONDS, Checker
from benchmarks.chaos.testimony import Order, Resumption, Testimony

if TYPE_CHECKING:
    from benchmarks.chaos.books import Connection

_STEP = "(SELECT min(step_id) FROM attempts WHERE outcome = 'verified' AND charged > 0)"
_TASK = "(SELECT min(id) FROM tasks WHERE account_id <> 'account_platform')"
_AGAIN = """
    INSERT INTO entries
        (kind, reference, from_owner, from_book, to_owner, to_book, amount, posted_at)
    SELECT kind, {reference}, from_owner, from_book, to_owner, to_book, {amount}, now()
    FROM entries WHERE kind = '{kind}' LIMIT 1
"""
_IN_THE_BOOKS = {
    "no task lost": f"DELETE FROM tasks WHERE id = {_TASK}",
    "no task stuck": f"UPDATE tasks SET finished_at = NULL WHERE id = {_TASK}",
    "none charged twice": _AGAIN.format(kind="fee", reference="reference", amount="amount"),
    "every charge at its price": f"UPDATE attempts SET tool_calls = 9 WHERE step_id = {_STEP}",
    "no result unpaid": f"DELETE FROM charges WHERE id = {_STEP}",
    "no charge unearned": f"UPDATE attempts SET outcome = 'timeout' WHERE step_id = {_STEP}",
    "no hold left": f"UPDATE holds SET released_at = NULL WHERE id = {_TASK}",
    "no wallet overdrawn": _AGAIN.format(kind="fee", reference="'planted'", amount=10**12),
    "every balance as told": """
        UPDATE wallets SET balance = balance + 1
        WHERE owner_id = (SELECT min(payer_id) FROM charges)
    """,
    "top-ups once each": _AGAIN.format(kind="topup", reference="'planted'", amount="amount"),
    "agreement paid in pairs": """
        UPDATE charges SET payee_id = (SELECT id FROM accounts WHERE name = 'steady')
        WHERE hold_id IN (SELECT id FROM tasks WHERE idempotency_key LIKE 'agreed %')
    """,
    "releases hold": """
        UPDATE listings SET current_version_id = (
            SELECT min(id) FROM versions WHERE listing_id = listings.id
        )
    """,
    "free calls as offered": """
        UPDATE charges SET waiver_id = 'planted', base = 0, overage = 0, cut = 0,
                           payee_id = (SELECT id FROM accounts WHERE name = 'giver')
        WHERE id = (SELECT min(id) FROM charges WHERE waiver_id IS NULL)
    """,
    "renewals once each": """
        INSERT INTO periods (id, subscription_id, plan_id, payer_id, payee_id, price,
                             take_basis_points, cut, starts_at, ends_at)
        SELECT 'planted', subscription_id, plan_id, payer_id, payee_id, price, take_basis_points,
               cut, starts_at + interval '1 second', ends_at
        FROM periods ORDER BY starts_at DESC LIMIT 1
    """,
}


async def plant_each(
    connection: "Connection", told: Testimony, deeds: Mapping[str, set[str]]
) -> dict[str, bool]:
    """For each invariant, whether it finds a breach more once its fault has been planted."""
    sound, caught = Checker(told, deeds, books := await read_books(connection)), {}
    booked = {"booked": deeds["booked"] | {"planted"}, "released": deeds["released"]}
    refused = Order("waited", "planted", "planted", is_calm=True, errors=["no_agent_available"])
    doubled = [replace(o, streamed=2 * o.streamed) for o in told.orders if o.streamed]
    late = Resumption("planted", "planted", RESUMPTION_SECONDS + 1)
    testimonies = {
        "a rolling restart fails nothing": replace(told, orders=[refused]),
        "streams add up": replace(told, orders=doubled),
        "orders resume in 15 s": replace(told, resumptions=[late]),
        "an outage is a 503": replace(told, failures=Counter({(500, "planted"): 1})),
    }
    for name, find in INVARIANTS.items():
        if name in _IN_THE_BOOKS:
            planted = await _plant(connection, name, told, deeds)
        else:
            planted = Checker(testimonies.get(name, told), booked, books)
        caught[name] = bool(set(find(planted)) - set(find(sound)))
    return caught


async def _plant(
    connection: "Connection", name: str, told: Testimony, deeds: Mapping[str, set[str]]
) -> Checker:
    await (transaction := connection.transaction()).start()
    try:
        # This switches off the triggers that keep the books from being changed.
        await connection.execute("SET LOCAL session_replication_role = replica")
        await connection.execute(_IN_THE_BOOKS[name])
        return Checker(told, deeds, await read_books(connection))
    finally:
        await transaction.rollback()
