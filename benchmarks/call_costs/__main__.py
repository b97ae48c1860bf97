"""The server's CPU for a paid call, by interface, kind of agent and size.

Usage: python -m benchmarks.call_costs [ROW...] [--size SIZE] [--seconds SECONDS] [--rounds ROUNDS]
"""

import random
import statistics
import string
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from benchmarks import rig, targets, upstream
from benchmarks.call_costs import interfaces
from benchmarks.call_costs.interfaces import Interface, Order
from benchmarks.targets import Round, Target
from piecework_schemas import limits

_NATIVE = "wait"
_MOST_RATIO = 3


class Size(NamedTuple):
    #: Of the text, which goes to the agent and comes back.
    chars: int
    connections: int
    batch_rows: int


class Row(NamedTuple):
    interface: Interface
    capability: str = "text.extend"
    most_chars: int = limits.TASK_BYTES


SIZES = {"tiny": Size(13, 64, 2_000), "100KB": Size(100_000, 16, 200), "4MB": Size(3_990_000, 2, 8)}
ROWS = {
    _NATIVE: Row(interfaces.wait),
    "poll": Row(interfaces.poll),
    "events": Row(interfaces.events),
    "streaming": Row(interfaces.streaming, "text.extend_in_pieces", limits.STREAM_CHARS),
    "batch": Row(interfaces.batch),
    "mcp": Row(interfaces.mcp),
    "a2a": Row(interfaces.a2a),
    "openai": Row(interfaces.openai),
    "responses": Row(interfaces.responses),
    "sync-client": Row(interfaces.sync_client),
    "async-client": Row(interfaces.async_client),
    **{
        f"{kind}-agent": Row(interfaces.wait, upstream.capability_of(kind))
        for kind in upstream.KINDS
    },
}


@contextmanager
def stocked_marketplace() -> Iterator[rig.Rig]:
    with upstream.serving() as port, rig.marketplace(**upstream.SETTINGS) as market:
        upstream.publish(market, port)
        yield market


def _text(chars: int) -> str:
    """Made-up words, which compress about as well as prose does."""
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=n % 9 + 2)) for n in range(2_000)]
    return " ".join(draw.choices(words, k=chars // 3))[:chars]


def targets_of(market: rig.Rig, names: Sequence[str], size: Size) -> list[Target]:
    keys, text = market.customer_keys(targets.KEYS), _text(size.chars)

    def target(name: str, row: Row) -> Target:
        orders = (Order(market.port, key, row.capability, text, size.batch_rows) for key in keys)
        callers = [partial(row.interface, order) for order in orders]
        return Target(name, market.server_pid, callers, size.batch_rows if name == "batch" else 1)

    return [target(name, ROWS[name]) for name in names if size.chars <= ROWS[name].most_chars]


def _ratio(rounds: dict[str, list[Round]], name: str) -> float:
    return targets.median_ratio(rounds[name], rounds[_NATIVE], "cpu_ms")


def _cell(rounds: dict[str, list[Round]], name: str) -> str:
    if name not in rounds:
        return "Past the limit"
    cpu_ms = statistics.median(each.cpu_ms for each in rounds[name])
    return f"{cpu_ms:.3g} ms ({_ratio(rounds, name):.1f})"


def _tabulate(names: Sequence[str], by_size: dict[str, dict[str, list[Round]]]) -> None:
    print("\nThe server's CPU for a call, and in brackets its ratio to the native call")
    print(f"| {'':14} |", *(f"{size:>16} |" for size in by_size))
    for name in names:
        print(f"| {name:14} |", *(f"{_cell(rounds, name):>16} |" for rounds in by_size.values()))
    for size, rounds in by_size.items():
        ratio, name = max((_ratio(rounds, name), name) for name in rounds)
        print(
            f"The dearest at {size} is {name}: {ratio:.1f} times. At most {_MOST_RATIO}:", end=" "
        )
        print(targets.verdict(ratio <= _MOST_RATIO))


def main(names: Sequence[str], sizes: Sequence[str], seconds: float, count: int) -> None:
    by_size, answers = {}, 0
    with stocked_marketplace() as market:
        for label in sizes:
            size = SIZES[label]
            print(f"\n{label}, {size.connections} connections, after a round of warming up")
            for target in (measured := targets_of(market, names, size)):
                target.run(seconds / 2, size.connections)
            by_size[label] = targets.interleaved(measured, count, seconds, size.connections)
            answers += sum(target.answers for target in measured)
        _tabulate(names, by_size)
        market.require_paid(answers)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("--seconds", type=float, default=1, help="of each row in a round")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    if unknown := set(asked.rows) - set(ROWS):
        parser.error(f"No row is named {min(unknown)}. The rows are {', '.join(ROWS)}.")
    rows = [name for name in ROWS if name in (_NATIVE, *(asked.rows or ROWS))]
    main(rows, asked.size or list(SIZES), asked.seconds, asked.rounds)
