"""What really happened in a run, and whether that is a pass."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from benchmarks.chaos.books import Books
from benchmarks.chaos.rogue import VICES
from benchmarks.chaos.testimony import Testimony

Counts = dict[str, Counter[str]]

_SHOWN_BREACHES = 5
#: What every run must have seen, and what one with a whole round of faults must have seen too.
_ALWAYS = {
    "Tasks": ("completed", "failed", "cancelled"),
    "Attempts": ("verified", "undone", "interrupted"),
    "Refusals": ("insufficient_funds",),
    "Money": ("top-ups", "renewals", "waived base fees"),
    "Recovery": ("tasks taken over mid-step",),
}
_UNDER_FAULTS = {"Agents": VICES, "Recovery": ("tasks adopted",)}


@dataclass
class Report:
    counts: Counts
    #: By invariant.
    breaches: dict[str, list[str]]
    had_faults: bool
    #: By invariant, whether its planted fault was caught.
    caught: dict[str, bool] = field(default_factory=dict)

    @property
    def unexercised(self) -> list[str]:
        wanted = [*_ALWAYS.items(), *(_UNDER_FAULTS.items() if self.had_faults else ())]
        return [name for topic, names in wanted for name in names if not self.counts[topic][name]]

    @property
    def has_passed(self) -> bool:
        return not (any(self.breaches.values()) or self.unexercised) and all(self.caught.values())

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for topic, counts in self.counts.items():
            each = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
            yield f"{topic + ':':10}{each or 'none'}"
        yield ""
        for name, breaches in self.breaches.items():
            plant = {None: "", True: "planted fault caught", False: "PLANTED FAULT MISSED"}
            verdict = f"{len(breaches):,} VIOLATIONS" if breaches else "holds"
            yield f"{name:34}{verdict:18}{plant[self.caught.get(name)]}".rstrip()
            yield from (f"    {breach}" for breach in breaches[:_SHOWN_BREACHES])
        if self.unexercised:
            yield f"\nNever exercised: {', '.join(self.unexercised)}."
        verdict = "Passed" if self.has_passed else "FAILED"
        tasks, faults = self.counts["Tasks"].total(), self.counts["Faults"].total()
        yield f"\n{verdict}: {tasks:,} tasks, {faults:,} faults."


def count(told: Testimony, deeds: Mapping[str, set[str]], books: Books) -> Counts:
    interrupted = {each["task_id"] for each in books.attempts if each["outcome"] == "interrupted"}
    money = {
        "charges": len(books.charges),
        "waived base fees": sum(bool(charge["waiver_id"]) for charge in books.charges),
        "compensations": sum(entry["kind"] == "compensation" for entry in books.entries),
        "top-ups": sum(entry["kind"] == "topup" for entry in books.entries),
        "renewals": len(books.periods) - len(told.subscriptions),
    }
    recovery = {
        "tasks adopted": _count_adopted(told, books),
        "tasks taken over mid-step": len(interrupted),
        "undos left to the operator": len(books.failed_undos),
    }
    return {
        "Orders": Counter(order.kind for order in told.orders),
        "Refusals": Counter(error for order in told.orders for error in order.errors),
        "Tasks": Counter(task["status"] for task in books.ordered_tasks),
        "Attempts": Counter(attempt["outcome"] for attempt in books.attempts),
        "Agents": Counter({deed: len(steps) for deed, steps in deeds.items() if steps}),
        "Money": Counter(money),
        "Recovery": Counter(recovery),
    }


def _count_adopted(told: Testimony, books: Books) -> int:
    """A task that nobody waits for starts without an owner, so its first adoption is no news."""
    ownerless = {o.text for o in told.orders if o.kind in ("polled", "cancelled", "replayed")}
    return sum(
        task["adoptions"] > (task["idempotency_key"] in ownerless) for task in books.ordered_tasks
    )
