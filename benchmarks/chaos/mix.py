"""The kinds of order, how often each is placed, and what each should give."""

from collections.abc import Iterator
from itertools import count, cycle
from random import Random
from typing import Any, NamedTuple

from benchmarks.chaos.observations import Order, SeenStep
from benchmarks.chaos.stock import LABELLER, POOR, RICH, SUBSCRIBERS
from benchmarks.chaos.tariff import FREE_CALLS, ROGUE, STEADY
from piecework_schemas import wire
from piecework_schemas.requests import TaskRequest


class Kind(NamedTuple):
    #: Of every thousand orders.
    share: int
    terms: dict[str, Any]
    accounts: tuple[str, ...] = RICH
    #: How it may end when nothing is killed: a task's status or error, or a refusal.
    calm_ends: tuple[str, ...] = ("completed",)


#: More than its budget covers.
_ORDERS_A_LABEL = 12
_HONEST = {"deny": [ROGUE]}
_CALL = {"capability": "text.count_words"}
_ROGUE = Kind(0, _CALL | {"agent": f"{ROGUE}/agent"}, calm_ends=())
_CHAIN = [
    {"id": "first", "capability": "text.extend"},
    {"id": "second", "capability": "text.extend", "depends_on": ["first"]},
    {"id": "count", "capability": "text.count_words", "depends_on": ["first"]},
]
_BOOKING = {
    "workflow": [
        {"id": "book", "capability": "room.book"},
        {"id": "confirm", "capability": "room.confirm"},
    ],
    "on_failure": "rollback",
}
#: The kind of a task that a batch or a schedule ordered.
UNATTENDED = "unattended"
#: An order's text begins with its kind, which is how the agents know what to do.
KINDS = {
    "waited": Kind(785, _CALL | _HONEST),
    "polled": Kind(25, _CALL | _HONEST),
    "slow": Kind(10, _CALL | _HONEST),
    "timed": Kind(0, _CALL | _HONEST),
    "stranded": Kind(0, _CALL | _HONEST),
    "replayed": Kind(10, _CALL | _HONEST),
    "cancelled": Kind(10, _CALL | _HONEST, calm_ends=("cancelled", "completed")),
    "chained": Kind(20, {"workflow": _CHAIN} | _HONEST),
    "booked": Kind(10, _BOOKING),
    "rolled_back": Kind(10, _BOOKING, calm_ends=("invalid_input",)),
    "subscribed": Kind(15, _CALL | {"agent": f"{STEADY}/agent"}, SUBSCRIBERS),
    "poor": Kind(20, _CALL | _HONEST, POOR, ("completed", "insufficient_funds")),
    "agreed": Kind(6, _CALL | _HONEST | {"agree": 2}),
    "streamed": Kind(5, {"capability": "text.recite"}),
    "released": Kind(10, {"capability": "text.sign"}),
    "free": Kind(8, {"capability": "text.shout"}),
    "labelled": Kind(10, _CALL | _HONEST, (LABELLER,), ("completed", "budget_exceeded")),
    "wrong": Kind(2, _CALL | {"agree": 2, "prefer": "cost", "trials": False}, calm_ends=()),
    "behaved": _ROGUE._replace(share=23),
    "twice": _ROGUE._replace(share=12),
    "late": _ROGUE._replace(share=2),
    "oversized": _ROGUE._replace(share=1),
    "rubbish": _ROGUE._replace(share=3),
    "rubbish or a rival": Kind(3, _CALL | {"prefer": "cost", "trials": False}, calm_ends=()),
}


class Mix:
    def __init__(self, random: Random, guests: list[str], *, is_calm: bool) -> None:
        self.is_calm = is_calm
        self._random = random
        self._numbers = count()
        self._labels = (f"team-{number // _ORDERS_A_LABEL}" for number in count())
        # Each guest orders several at once, and more than it gets for nothing.
        self._guests = (guest for guest in cycle(guests) for _ in range(2 * FREE_CALLS))

    def orders(self) -> Iterator[Order]:
        """One of each honest kind, and then by their shares. The rogue gets none in the calm."""
        kinds = [name for name, kind in KINDS.items() if kind.share]
        kinds = [name for name in kinds if KINDS[name].calm_ends or not self.is_calm]
        shares = [KINDS[name].share for name in kinds]
        yield from (self.order(name) for name in kinds if KINDS[name].calm_ends)
        while True:
            yield self.order(self._random.choices(kinds, shares)[0])

    def order(self, kind: str) -> Order:
        weather = ["calm" if self.is_calm else "storm"] * self._random.randint(1, 4)
        text = " ".join([kind.split()[0], str(next(self._numbers)), *weather])
        is_guests = kind == "free"
        account = next(self._guests) if is_guests else self._random.choice(KINDS[kind].accounts)
        label = next(self._labels) if kind == "labelled" else None
        return Order(kind, account, text, self.is_calm, label=label)


def request_for(order: Order) -> TaskRequest:
    own = {"input": {"text": order.text}, "metadata": {"team": order.label} if order.label else {}}
    return wire.convert(KINDS[order.kind].terms | own, TaskRequest)


def right_output(order: Order, step: SeenStep) -> dict[str, object]:
    outputs: dict[str, dict[str, object]] = {
        "first": {"text": f"{order.text}."},
        "second": {"text": f"{order.text}.."},
        "book": {"summary": f"Booked for {order.text}"},
        "streamed": {"reply": "".join(f"{word};" for word in order.text.split())},
        "released": {"reply": f"{order.text} {step.version}"},
        UNATTENDED: {"text": f"{order.text}."},
        "free": {"reply": order.text.upper()},
        "confirm": {"reply": f"Confirmed for {order.text}"},
    }
    return (
        outputs.get(step.name) or outputs.get(order.kind) or {"word_count": len(order.text.split())}
    )
