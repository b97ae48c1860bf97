"""The run of docs/faults.md, cut short: a server restarted in order, and one fault of each kind."""

from collections import Counter, defaultdict

import pytest

from benchmarks.chaos import faults
from benchmarks.chaos.checker import INVARIANTS
from benchmarks.chaos.report import Report
from benchmarks.chaos.run import Run, Size


@pytest.mark.timeout(480)
async def test_nothing_is_lost_and_the_checker_would_have_noticed(tmp_path):
    size = Size(tasks=100, faults=len(faults.SIGNALS), restarts=1)

    report = await Run(1, size, faults.SIGNALS, print).carry_out(tmp_path, plant=True)

    assert report.has_passed, str(report)
    assert report.caught == dict.fromkeys(INVARIANTS, True)
    assert len(report.counts["Faults"]) == len(faults.SIGNALS)


def test_a_run_in_which_nothing_happened_does_not_pass():
    report = Report(defaultdict(Counter), breaches={}, had_faults=True)
    assert not report.has_passed
    assert "Never exercised: completed" in str(report)
