"""The server's memory over a long row of paid calls.

Usage: python -m benchmarks.endurance [CALLS]
"""

import statistics
import sys
from typing import NamedTuple

from benchmarks import gauges, rig, targets

_SAMPLES = 50
#: Pools, caches and the allocator's arenas fill during this share of the calls.
_WARMING_UP = 0.2
_ROUND_SECONDS = 1
#: At a million calls, the smallest object that each of them left behind would be more.
_FLAT_MIB = 10


class Sample(NamedTuple):
    calls: int
    resident_mib: float


def _call_until(paid: targets.Target, calls: int) -> Sample:
    rounds = [paid.run(_ROUND_SECONDS)]
    while paid.answers < calls:
        rounds.append(paid.run(_ROUND_SECONDS))
    sample = Sample(paid.answers, gauges.resident_mib(paid.pid))
    print(
        f"{sample.calls:11,} calls {sample.resident_mib:7.1f} MiB"
        f" {statistics.median(each.per_second for each in rounds):7,.0f}/s"
        f" {statistics.median(each.cpu_ms for each in rounds):6.2f} ms of CPU a call",
        flush=True,
    )
    return sample


def _report(warm: list[Sample]) -> None:
    calls, sizes = [each.calls for each in warm], [each.resident_mib for each in warm]
    slope = statistics.linear_regression(calls, sizes).slope
    growth_mib = slope * (calls[-1] - calls[0])
    print(f"From call {calls[0]:,} to {calls[-1]:,}: {min(sizes):.1f} to {max(sizes):.1f} MiB")
    print(
        f"The fitted line rises {growth_mib:.1f} MiB, or {slope * 2**20:.1f} bytes a call."
        f" Under {_FLAT_MIB} MiB: {targets.verdict(growth_mib < _FLAT_MIB)}"
    )


def main(calls: int = 1_000_000) -> None:
    with rig.marketplace() as market:
        paid, samples = targets.paying(market, "Piecework"), list[Sample]()
        while paid.answers < calls or len(samples) < 3:
            samples.append(_call_until(paid, calls * (len(samples) + 1) // _SAMPLES))
        _report(samples[int(len(samples) * _WARMING_UP) :])
        market.require_paid(paid.answers)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
