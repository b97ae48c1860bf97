"""`python -m benchmarks.bad_files [CASES [FIRST]]` exits 1 if a damaged file does any harm.

With PIECEWORK_TEST_FILES set, the descriptions in its `corpus` folder are damaged too.
Ctrl-C ends it early, with the counts so far.
"""

import os
import resource
import signal
import sys
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from benchmarks.bad_files.cases import KINDS, Case, case
from benchmarks.bad_files.promises import Broken
from benchmarks.bad_files.samples import samples

CASES = 10_000
SECONDS_PER_CASE = 5
MEMORY_BYTES = 2**31


def _hang(*_: object) -> NoReturn:
    raise Broken(f"a case takes {SECONDS_PER_CASE} s of processor at most")


def _outcome(number: int, damaged: Case, places_seen: set[str]) -> str:
    signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_CASE)
    try:
        return "accepted" if damaged.is_accepted() else "refused"
    except Exception as fault:
        trace = traceback.format_tb(fault.__traceback__)
        if (place := "".join(trace[-2:])) not in places_seen:
            places_seen.add(place)
            print(f"Case {number} ({damaged.kind}): {fault!r:.500}", *trace[-6:], sep="\n")
        return "FAULTS"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main(count: int = CASES, first: int = 0) -> int:
    outside = os.environ.get("PIECEWORK_TEST_FILES")
    sound = samples(Path(outside, "corpus") if outside else None)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _hang)
    outcomes: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}
    places_seen: set[str] = set()
    with suppress(KeyboardInterrupt):
        for number in range(first, first + count):
            damaged = case(number, sound)
            outcomes[damaged.kind][_outcome(number, damaged, places_seen)] += 1
    for kind, counts in outcomes.items():
        print(f"{kind}:", ", ".join(f"{n:,} {outcome}" for outcome, n in sorted(counts.items())))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB")
    return 1 if places_seen else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3])))
