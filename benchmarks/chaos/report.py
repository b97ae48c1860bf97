"""What really happened in a run, and whether that is a pass."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median

from benchmarks.chaos.books import Books
from benchmarks.chaos.faults import PROMOTION, SERVER
from benchmarks.chaos.observations import Observations, Resumption
from benchmarks.chaos.rogue import MISBEHAVIOURS

Counts = dict[str, Counter[str]]

_SHOWN_BREACHES = 5
#: What every run must have seen, and what one with a whole round of faults must have seen too.
_ALWAYS = {
    "Tasks": ("completed", "failed", "cancelled"),
    "Attempts": ("verified", "undone"),
    "Refusals": ("insufficient_funds",),
    "Money": ("top-ups", "renewals", "waived base fees", "free calls"),
    "Work": (
        "agreements",
        "streams",
        "releases",
        "rows of batches",
        "batches at their cap",
        "scheduled tasks",
    ),
}
_UNDER_FAULTS = {"Agents": MISBEHAVIOURS}

_FULL_DISK = "naming a full disk"


@dataclass
class Report:
    counts: Counts
    #: By invariant.
    breaches: dict[str, list[str]]
    had_faults: bool
    #: By invariant, whether its planted fault was caught.
    caught: dict[str, bool] = field(default_factory=dict)
    resumptions: list[Resumption] = field(default_factory=list)
    #: The kinds of fault that the run could not inject.
    left_out: list[str] = field(default_factory=list)

    @property
    def unexercised(self) -> list[str]:
        wanted = [*_ALWAYS.items(), *(_UNDER_FAULTS.items() if self.had_faults else ())]
        if self.counts["Faults"][f"SIGKILL of {SERVER}"]:
            wanted.append(("Recovery", ("tasks adopted", "tasks taken over mid-step")))
        if self.counts["Restarts"]:
            wanted.append(("Recovery", ("tasks taken over mid-step",)))
        if self.had_faults and self.counts["Faults"]["full disk"]:
            wanted.append(("503s", (_FULL_DISK,)))
        if any(name.startswith("failover") for name in self.counts["Faults"]):
            wanted.append(("Timed", (PROMOTION,)))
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
        for event in self.counts["Timed"]:
            times = [each.seconds for each in self.resumptions if each.event == event]
            usual, worst = f"{median(times):.1f} s", f"{max(times):.1f} s"
            yield f"Orders resumed {usual} after {event}, and {worst} at worst."
        if self.left_out:
            yield f"LEFT OUT: {', '.join(self.left_out)}."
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


def count(told: Observations, actions: Mapping[str, set[str]], books: Books) -> Counts:
    interrupted = {each["task_id"] for each in books.attempts if each["outcome"] == "interrupted"}
    steps = [step for order in told.orders if order.receipt for step in order.receipt.steps]
    free_calls = sum(step.is_free and step.status == "completed" for step in steps)
    money = {
        "charges": len(books.charges),
        "waived base fees": sum(bool(charge["waiver_id"]) for charge in books.charges) - free_calls,
        "free calls": free_calls,
        "compensations": sum(entry["kind"] == "compensation" for entry in books.entries),
        "top-ups": sum(entry["kind"] == "topup" for entry in books.entries),
        "renewals": len(books.periods) - len(told.subscriptions),
    }
    work = {
        "agreements": sum(step.is_agreed for step in steps) // 2,
        "findings of cross-checks": books.findings[0]["count"],
        "streams": sum(bool(order.streamed) for order in told.orders),
        "resets of a stream": told.resets,
        "rows of batches": sum(len(batch.results) for batch in told.batches),
        "batches at their cap": sum(batch.end == "price_above_cap" for batch in told.batches),
        "scheduled tasks": sum(bool(r.task_id) for runs in told.schedules.values() for r in runs),
        "releases": len(told.releases),
    }
    full = sum(times for (_, detail), times in told.failures.items() if "disk is full" in detail)
    recovery = {
        "tasks adopted": sum(task["adoptions"] > 0 for task in books.ordered_tasks),
        "tasks taken over mid-step": len(interrupted),
        "undos left to the operator": len(books.failed_undos),
    }
    return {
        "Orders": Counter(order.kind for order in told.orders),
        "Refusals": Counter(error for order in told.orders for error in order.errors),
        "Tasks": Counter(task["status"] for task in books.ordered_tasks),
        "Attempts": Counter(attempt["outcome"] for attempt in books.attempts),
        "Agents": Counter({action: len(steps) for action, steps in actions.items() if steps}),
        "Money": Counter(money),
        "Work": Counter(work),
        "Recovery": Counter(recovery),
        "503s": Counter({"in all": told.failures.total(), _FULL_DISK: full}),
        "Timed": Counter(each.event for each in told.resumptions),
    }
