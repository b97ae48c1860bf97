"""Faults that are planted to try the checker: one for each invariant, and none that stays."""

# ruff: noqa: S608

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from benchmarks.chaos.books import Books, read_again
from benchmarks.chaos.checker import INVARIANTS, RESUMPTION_SECONDS, Checker
from benchmarks.chaos.mix import UNATTENDED
from benchmarks.chaos.observations import Observations, Order, Resumption

if TYPE_CHECKING:
    from benchmarks.chaos.books import Connection

_PAID = "(SELECT min(task_id) FROM attempts WHERE outcome = 'verified' AND charged > 0)"
_TASK = "(SELECT min(id) FROM tasks WHERE account_id <> 'account_platform')"
_ATTEMPTS = f"UPDATE attempt_rows SET {{}} WHERE task_id = {_PAID}"
_PAYEE = "payee_number = (SELECT number_of(id) FROM accounts WHERE name = '{}')"
_AGAIN = """
    INSERT INTO entries
        (kind, reference, from_owner, from_book, to_owner, to_book, amount, posted_at)
    SELECT kind, {reference}, from_owner, from_book, to_owner, to_book, {amount}, now()
    FROM all_entries WHERE kind = '{kind}' AND {which} LIMIT 1
"""
_FEE = partial(_AGAIN.format, kind="fee", which="reference LIKE 'step%'")
#: By invariant, the book that is changed, and how.
_IN_THE_BOOKS = {
    "no task lost": ("tasks", f"DELETE FROM tasks WHERE id = {_TASK}"),
    "no task stuck": ("tasks", f"UPDATE tasks SET finished_at = NULL WHERE id = {_TASK}"),
    "none charged twice": ("entries", _FEE(reference="reference", amount="amount")),
    "every charge at its price": ("attempts", _ATTEMPTS.format("tool_calls = 99")),
    "no result unpaid": (
        "charges",
        f"DELETE FROM charge_rows WHERE id IN (SELECT id FROM charges WHERE hold_id = {_PAID})",
    ),
    "no charge unearned": ("attempts", _ATTEMPTS.format("outcome = 'timeout'")),
    "no hold left": (
        "open_holds",
        "UPDATE holds SET released_at = NULL WHERE id = (SELECT min(id) FROM holds)",
    ),
    "no wallet overdrawn": ("entries", _FEE(reference="'planted'", amount=10**12)),
    "every balance as told": (
        "wallets",
        """UPDATE wallets SET balance = balance + 1
           WHERE owner_id = (SELECT min(payer_id) FROM charges)""",
    ),
    "top-ups once each": (
        "entries",
        _AGAIN.format(kind="topup", which="true", reference="'planted'", amount="amount"),
    ),
    "renewals once each": (
        "periods",
        """INSERT INTO periods (id, subscription_id, plan_id, payer_id, payee_id, price,
                                take_basis_points, cut, starts_at, ends_at)
           SELECT 'planted', subscription_id, plan_id, payer_id, payee_id, price,
                  take_basis_points, cut, starts_at + interval '1 second', ends_at
           FROM periods ORDER BY starts_at DESC LIMIT 1""",
    ),
    "agreement paid in pairs": (
        "charges",
        f"""UPDATE charge_rows SET {_PAYEE.format("steady")} WHERE id IN (
                SELECT charges.id FROM charges JOIN tasks ON tasks.id = hold_id
                WHERE idempotency_key LIKE 'agreed %'
            )""",
    ),
    "releases hold": (
        "serving",
        """UPDATE listings
           SET current_version_id = (SELECT min(id) FROM versions
                                     WHERE listing_id = listings.id)""",
    ),
    "free calls as offered": (
        "charges",
        f"""UPDATE charge_rows
            SET waiver_id = 'planted', base = 0, overage = 0, cut = 0, {_PAYEE.format("giver")}
            WHERE id = (SELECT min(id) FROM charge_rows WHERE waiver_id IS NULL)""",
    ),
    "label budgets hold": ("budgets", "UPDATE budgets SET spent = 0"),
}


async def plant_each(
    connection: "Connection", told: Observations, actions: Mapping[str, set[str]], books: Books
) -> dict[str, bool]:
    """For each invariant, whether it finds a breach more once its fault has been planted."""
    sound, caught = Checker(told, actions, books), {}
    booked = {"booked": actions["booked"] | {"planted"}, "released": actions["released"]}
    refused = Order("waited", "planted", "planted", is_calm=True, errors=["no_agent_available"])
    doubled = [replace(o, streamed=2 * o.streamed) for o in told.orders if o.streamed]
    unattended = [order for order in told.orders if order.kind == UNATTENDED]
    late = Resumption("planted", "planted", RESUMPTION_SECONDS + 1)
    planted_observations = {
        "a rolling restart fails nothing": replace(told, orders=[refused]),
        "streams add up": replace(told, orders=doubled),
        "rows once each, within the cap": replace(told, orders=[*unattended, *unattended]),
        "each due time once": replace(told, orders=[*unattended, *unattended]),
        "orders resume in 15 s": replace(told, resumptions=[late]),
        "an outage is a 503": replace(told, failures=Counter({(500, "planted"): 1})),
    }
    for name, find in INVARIANTS.items():
        if name in _IN_THE_BOOKS:
            planted = Checker(told, actions, await _plant(connection, books, *_IN_THE_BOOKS[name]))
        else:
            planted = Checker(planted_observations.get(name, told), booked, books)
        caught[name] = bool(set(find(planted)) - set(find(sound)))
    return caught


async def _plant(connection: "Connection", books: Books, name: str, statement: str) -> Books:
    await (transaction := connection.transaction()).start()
    try:
        # This switches off the triggers that keep the books from being changed.
        await connection.execute("SET LOCAL session_replication_role = replica")
        await connection.execute(statement)
        return await read_again(connection, books, name)
    finally:
        await transaction.rollback()
