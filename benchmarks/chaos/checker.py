"""The invariants. Each compares what customers were told, and agents did, with the books."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from itertools import pairwise

from asyncpg import Record

from benchmarks.chaos import tariff
from benchmarks.chaos.books import Books, grouped
from benchmarks.chaos.mix import KINDS, UNATTENDED, right_output
from benchmarks.chaos.observations import Observations, Order, Sighting

Breaches = Iterator[str]

#: What a customer may be told in place of a task, while things are being killed.
_REFUSALS = {"insufficient_funds", "budget_exceeded", "no_agent_available"}
RESUMPTION_SECONDS = 15


class Checker:
    def __init__(self, told: Observations, actions: Mapping[str, set[str]], books: Books) -> None:
        self._told, self._actions, self._books = told, actions, books
        self._names = {id: name for name, id in told.account_ids.items()}
        self._orders = {order.text: order for order in told.orders}
        self._tasks = {task["id"]: task for task in books.tasks}
        self._charges = {charge["id"]: charge for charge in books.charges}
        self._attempts = grouped(books.attempts, "step_id")
        self._entries = grouped(books.entries, "reference")
        self._receipts = [receipt for order in told.orders if (receipt := order.receipt)]

    def lost(self) -> Breaches:
        for order, seen in self._sightings():
            task = self._tasks.get(seen.task_id)
            if not task or self._names[task["account_id"]] != order.account:
                yield f"{seen.task_id} was accepted, and is not in its customer's books"
            elif seen.is_final and (seen != order.receipt or seen.status != task["status"]):
                yield f"{seen.task_id} was said to be {seen.status}, and then changed"

    def stuck(self) -> Breaches:
        yield from (
            f"{t['id']} is {t['status']}" for t in self._books.tasks if not t["is_finished"]
        )
        for order in self._told.orders:
            if set(order.errors) - _REFUSALS or not (order.receipt or order.errors):
                yield f"The order '{order.text}' met {order.errors or 'no end'}"

    def charged_twice(self) -> Breaches:
        """Any charge for a probe is found by `unearned`."""
        unattended = {receipt.task_id for _, receipt in self._receipts_of(UNATTENDED)}
        placed = [task for task in self._books.ordered_tasks if task["id"] not in unattended]
        for key, tasks in grouped(placed, "idempotency_key").items():
            order = self._orders.get(key)
            if not order or {t["id"] for t in tasks} != {s.task_id for s in order.sightings}:
                yield f"{tasks[-1]['id']} is a task that no customer was told of"
            elif len(tasks) > 1:
                yield f"The order '{key}' became {len(tasks)} tasks"
        for charge in self._books.charges:
            if (posted := self._posted(charge["id"])) != _split(charge, charge["amount"]):
                yield f"The charge {charge['id']} of {charge['amount']} was posted as {posted}"

    def mispriced(self) -> Breaches:
        charges = grouped(self._books.charges, "hold_id")
        for receipt in self._receipts:
            if (
                total := sum(each["amount"] for each in charges[receipt.task_id])
            ) != receipt.charge:
                yield f"{receipt.task_id} cost {total}, and its receipt says {receipt.charge}"
        for charge in self._books.charges:
            for attempt in self._paid_attempts(charge)[-1:]:
                if (price := self._price(attempt, charge)) != charge["amount"]:
                    yield f"{charge['id']} cost {charge['amount']}, and its price is {price}"
        for waiver_id, waived in grouped(self._books.charges, "waiver_id").items():
            if (
                waiver_id
                and not self._is_free(waived[0])
                and len(waived) > tariff.PLAN.included_calls
            ):
                yield f"The period {waiver_id} waived {len(waived)} base fees"

    def unpaid(self) -> Breaches:
        for order, seen in self._sightings():
            delivered = [step for step in seen.steps if step.output]
            if set(seen.output) - {name for step in delivered for name in step.output or ()}:
                yield f"{seen.task_id} showed output that no step gave"
            for step in delivered:
                charge = self._charges.get(step.id)
                if not charge or charge["amount"] != step.charge:
                    yield f"The result of {step.id} was delivered, and not paid for as shown"
                if step.output != right_output(order, step):
                    yield f"{step.id} delivered the wrong result {step.output}"

    def unearned(self) -> Breaches:
        steps = {step.id: step for receipt in self._receipts for step in receipt.steps}
        cancelled = {s.task_id for order, s in self._sightings() if order.kind == "cancelled"}
        for charge in self._books.charges:
            outcomes = [attempt["outcome"] for attempt in self._paid_attempts(charge)]
            was_delivered = charge["id"] in steps and steps[charge["id"]].output
            if not (
                (outcomes == ["verified"] and was_delivered)
                or (outcomes == ["cancelled"] and charge["hold_id"] in cancelled)
            ):
                yield f"{charge['id']} was charged with no result or cancellation: {outcomes}"

    def held(self) -> Breaches:
        yield from (f"The hold of {hold['id']} is open" for hold in self._books.open_holds)
        for wallet in self._books.wallets:
            if wallet["held"]:
                yield f"{wallet['held']} is still held of {wallet['owner_id']}"

    def overdrawn(self) -> Breaches:
        """A wallet's entries are numbered under its lock, so these were its balances in turn."""
        balances: Counter[tuple[str, str]] = Counter()
        for entry in self._books.entries:
            source = entry["from_owner"], entry["from_book"]
            balances[source] -= entry["amount"]
            balances[entry["to_owner"], entry["to_book"]] += entry["amount"]
            if entry["from_book"] == "wallet" and balances[source] < 0:
                yield f"Entry {entry['id']} left {source[0]} with {balances[source]}"

    def misbalanced(self) -> Breaches:
        """Each balance, from nothing but what its owner put in, was told, and subscribed to."""
        due, periods = Counter(self._told.credits), grouped(self._books.periods, "subscription_id")
        for payment in self._told.payments:
            due[payment.account] += payment.amount
        for subscription in self._told.subscriptions:
            due[subscription.account] -= tariff.PLAN.price * len(periods[subscription.id])
        for order in self._told.orders:
            if receipt := order.receipt:
                due[order.account] += receipt.compensation - receipt.charge
        balances = {wallet["owner_id"]: wallet["balance"] for wallet in self._books.wallets}
        for name, id in self._told.account_ids.items():
            if balances.get(id, 0) != due[name]:
                yield f"{name} has {balances.get(id)}, and should have {due[name]}"

    def topped_up_wrongly(self) -> Breaches:
        ids = self._told.account_ids
        paid = Counter((p.topup_id, ids[p.account], p.amount) for p in self._told.payments)
        topups = (entry for entry in self._books.entries if entry["kind"] == "topup")
        posted = Counter((each["reference"], each["to_owner"], each["amount"]) for each in topups)
        yield from (f"{topup[0]} was paid, and not credited" for topup in paid - posted)
        yield from (f"{topup[0]} was credited more than was paid" for topup in posted - paid)

    def renewed_wrongly(self) -> Breaches:
        periods, ids = grouped(self._books.periods, "subscription_id"), self._told.account_ids
        due = self._told.due_subscriptions()
        for subscription in self._told.subscriptions:
            months = periods[subscription.id]
            right = {1} if not subscription.can_pay else {2} if subscription in due else {1, 2}
            has_gap = any(a["ends_at"] != b["starts_at"] for a, b in pairwise(months))
            if len(months) not in right or has_gap:
                yield f"{subscription.id} has {len(months)} periods, or they do not meet"
            parties = {"payer_id": ids[subscription.account], "payee_id": ids[tariff.STEADY]}
            for month in months:
                if self._posted(month["id"]) != _split(parties, tariff.PLAN.price):
                    yield f"The period {month['id']} was posted as {self._posted(month['id'])}"

    def left_standing(self) -> Breaches:
        steps = [step for receipt in self._receipts for step in receipt.steps]
        kept = {step.id for step in steps if step.status == "completed"}
        undone = {step.id for step in steps if step.status == "rolled_back"}
        flagged, released = (
            {row["id"] for row in self._books.failed_undos},
            self._actions["released"],
        )
        for step_id in self._actions["booked"] - kept - released - flagged:
            yield f"The booking of {step_id} stands, and nobody was told"
        yield from (f"{id} is shown rolled back, and was not" for id in undone - released)

    def agreed_wrongly(self) -> Breaches:
        """That their answers were right is for `unpaid` to find."""
        charges = grouped(self._books.charges, "hold_id")
        for _, receipt in self._receipts_of("agreed", "wrong"):
            paid = [charge["payee_id"] for charge in charges[receipt.task_id]]
            due = 2 if receipt.status == "completed" else 0
            if not due == len(paid) == len(set(paid)) == sum(s.is_agreed for s in receipt.steps):
                yield f"{receipt.task_id} is {receipt.status}, and paid {paid} to agree"

    def streamed_wrongly(self) -> Breaches:
        for order, receipt in self._receipts_of("streamed"):
            if order.streamed != receipt.output.get("reply", ""):
                yield f"{receipt.task_id} streamed {order.streamed!r}, and gave {receipt.output}"

    def released_wrongly(self) -> Breaches:
        """That a result came from the version on its receipt is for `unpaid` to find."""
        for _, receipt in self._receipts_of("released"):
            if receipt.charge and receipt.steps[0].version == tariff.BROKEN_VERSION:
                yield f"{receipt.task_id} paid the broken version"
        shown = self._told.shown_versions | {"The database": self._books.serving[0]["version"]}
        for name, version in shown.items():
            if version != self._told.releases[-1]:
                yield f"{name} serves {version}, after the release of {self._told.releases[-1]}"

    def given_wrongly(self) -> Breaches:
        booked = Counter(
            self._names[c["payer_id"]] for c in self._books.charges if self._is_free(c)
        )
        told = Counter(
            order.account
            for order, receipt in self._receipts_of("free")
            if receipt.status == "completed" and receipt.steps[0].is_free
        )
        for name in booked | told:
            if not booked[name] == told[name] <= tariff.FREE_CALLS:
                yield f"{name} had {booked[name]} free calls, and was told of {told[name]}"

    def over_a_labels_budget(self) -> Breaches:
        told: Counter[str | None] = Counter()
        for order, receipt in self._receipts_of("labelled"):
            told[order.label] += receipt.charge
        budgets = grouped(self._books.budgets, "label_key")["team"]
        booked = Counter({b["label_value"]: b["spent"] + b["held"] for b in budgets})
        for label in told | booked:
            if not told[label] == booked[label] <= tariff.LABEL_BUDGET:
                yield f"The tasks of {label} cost {told[label]}, and its budget has {booked[label]}"

    def batched_wrongly(self) -> Breaches:
        paid: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for order, receipt in self._receipts_of(UNATTENDED):
            if receipt.charge:
                paid[order.text.split()[0]].append((order.text, receipt.charge))
        for batch in self._told.batches:
            texts, total = (
                [text for text, _ in paid[batch.name]],
                sum(c for _, c in paid[batch.name]),
            )
            if len(set(texts)) < len(texts):
                yield f"{batch.id} paid for a row twice"
            if batch.results != {text: {"text": f"{text}."} for text in texts}:
                yield f"{batch.id} shows other results than those that it paid for"
            if not total == batch.spent <= batch.cap:
                yield f"{batch.id} cost {total}, shows {batch.spent} and has a cap of {batch.cap}"
            if batch.end not in ("completed", "price_above_cap"):
                yield f"{batch.id} ended as {batch.end}"

    def scheduled_wrongly(self) -> Breaches:
        for id, runs in self._told.schedules.items():
            times = Counter(run.due_at for run in runs)
            for due_at in times.keys() | self._told.due_minutes():
                if times[due_at] != 1:
                    yield f"{id} has {times[due_at]} runs for {due_at}"
            tasks = [r.task_id for order, r in self._receipts_of(UNATTENDED) if order.label == id]
            if sorted(tasks) != sorted(run.task_id for run in runs if run.task_id):
                yield f"{id} ordered {len(tasks)} tasks, which are not those of its runs"
            if any(run.is_open for run in runs):
                yield f"{id} has a run that has not ended"

    def resumed_late(self) -> Breaches:
        for event, server, seconds in self._told.resumptions:
            if seconds > RESUMPTION_SECONDS:
                yield f"{server} took no order for {seconds:.0f} s after {event}"

    def failed_unclearly(self) -> Breaches:
        for (status, detail), times in self._told.failures.items():
            if status != HTTPStatus.SERVICE_UNAVAILABLE:
                yield f"{times} requests got {status}: {detail}"

    def failed_in_the_calm(self) -> Breaches:
        for order in (order for order in self._told.orders if order.is_calm):
            receipt = order.receipt
            ends = {*order.errors, *([receipt.error or receipt.status] if receipt else [])}
            if wrong := ends.difference(KINDS[order.kind].calm_ends):
                yield f"The order '{order.text}' met {sorted(wrong)}"

    def _sightings(self) -> Iterator[tuple[Order, Sighting]]:
        return ((order, seen) for order in self._told.orders for seen in order.sightings)

    def _is_free(self, charge: Record) -> bool:
        return bool(charge["waiver_id"]) and self._names[charge["payee_id"]] == tariff.GIVER

    def _receipts_of(self, *kinds: str) -> Iterator[tuple[Order, Sighting]]:
        orders = (order for order in self._told.orders if order.kind in kinds)
        return ((order, order.receipt) for order in orders if order.receipt)

    def _paid_attempts(self, charge: Record) -> list[Record]:
        """A cross-check's rival that was cut off is `cancelled` too, and is paid nothing."""
        attempts = self._attempts[charge["id"]]
        cancelled = [each for each in attempts if each["outcome"] == "cancelled"]
        paid = [each for each in attempts if each["outcome"] == "verified"]
        paid += [each for each in cancelled if each["charged"]]
        # A subscription may have waived the whole price of a cancellation.
        return paid or [each for each in cancelled if each["seller_id"] == charge["payee_id"]]

    def _posted(self, reference: str) -> list[tuple[str, str, int]]:
        entries = (each for each in self._entries[reference] if each["kind"] != "compensation")
        return sorted((each["from_owner"], each["to_owner"], each["amount"]) for each in entries)

    def _price(self, attempt: Record, charge: Record) -> int:
        if self._is_free(charge):
            return 0
        started_seconds = (attempt["elapsed_ms"] + 999) // 1000
        return int(
            (0 if charge["waiver_id"] else tariff.BASES[self._names[attempt["seller_id"]]])
            + max(0, started_seconds - tariff.INCLUDED_SECONDS) * tariff.PER_SECOND
            + max(0, attempt["tool_calls"] - tariff.INCLUDED_TOOL_CALLS) * tariff.PER_TOOL_CALL
        )


def _split(parties: Record | dict[str, str], amount: int) -> list[tuple[str, str, int]]:
    cut = amount * tariff.TAKE_PERCENT // 100
    shares = {parties["payee_id"]: amount - cut, "platform": cut}
    return sorted((parties["payer_id"], payee, share) for payee, share in shares.items() if share)


INVARIANTS: dict[str, Callable[[Checker], Breaches]] = {
    "no task lost": Checker.lost,
    "no task stuck": Checker.stuck,
    "none charged twice": Checker.charged_twice,
    "every charge at its price": Checker.mispriced,
    "no result unpaid": Checker.unpaid,
    "no charge unearned": Checker.unearned,
    "no hold left": Checker.held,
    "no wallet overdrawn": Checker.overdrawn,
    "every balance as told": Checker.misbalanced,
    "top-ups once each": Checker.topped_up_wrongly,
    "renewals once each": Checker.renewed_wrongly,
    "no effect left unknown": Checker.left_standing,
    "agreement paid in pairs": Checker.agreed_wrongly,
    "streams add up": Checker.streamed_wrongly,
    "releases hold": Checker.released_wrongly,
    "free calls as offered": Checker.given_wrongly,
    "label budgets hold": Checker.over_a_labels_budget,
    "rows once each, within the cap": Checker.batched_wrongly,
    "each due time once": Checker.scheduled_wrongly,
    "orders resume in 15 s": Checker.resumed_late,
    "an outage is a 503": Checker.failed_unclearly,
    "a rolling restart fails nothing": Checker.failed_in_the_calm,
}
