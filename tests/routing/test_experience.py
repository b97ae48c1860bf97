from statistics import fmean

import msgspec
import pytest

from benchmarks.offers import make_index, make_offer
from benchmarks.planner_learning import World
from piecework_routing.derivation.experience import DerivationTrace, Experience, StepResult
from piecework_routing.ranking.estimates import Estimate

CHEAP = make_offer("cheap", 10_000, id="read", inputs=("html",), outputs=("text",))
DEAR = make_offer("dear", 20_000, id="read", inputs=("html",), outputs=("text",))
WRITER = make_offer("writer")
DAY = 86_400


class Planner:
    """One customer's experience, which goes through JSON between tasks as it does in service."""

    def __init__(self):
        self.index = make_index([CHEAP, DEAR, WRITER])
        self.experience = Experience()
        self.now = 0

    def plan(self, have=("html",)):
        request = (frozenset(have), frozenset(), ["summary"], self._estimate, "balanced", None)
        derivation, self.trace = self.experience.plan(self.index, *request, self.now)
        return derivation.steps[0].offer.listing_id

    def finish(self, reader, *writes):
        results = {0: [StepResult(reader, True)], 1: [StepResult("writer", one) for one in writes]}
        self.experience.record(stored(self.trace, DerivationTrace), results, self.now)
        self.experience = stored(self.experience, Experience)

    @staticmethod
    def _estimate(offer):
        return Estimate(offer.ceiling, 1, 1, 0.9)


def stored(value, kind):
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


@pytest.fixture
def planner():
    return Planner()


def test_a_pairing_that_keeps_failing_is_avoided_until_that_fades(planner):
    planner.finish(planner.plan(), False, False, False)
    assert planner.plan() == "cheap"

    planner.finish("cheap", False)

    assert planner.plan() == planner.plan(["html", "url"]) == "dear"
    assert Planner().plan() == "cheap"
    planner.now += 7 * DAY
    assert planner.plan() == "cheap"


def test_rare_failures_of_a_pairing_are_forgiven(planner):
    for number in range(100):
        assert planner.plan() == "cheap"
        planner.finish("cheap", number % 15 > 0)


def publish_reader(planner, name, base):
    offer = make_offer(name, base, id="read", inputs=("html",), outputs=("text",))
    planner.index.put(name, [offer])


def test_a_proven_workflow_is_reused_for_like_requests_until_it_is_clearly_worse(planner):
    planner.finish(planner.plan(), True)

    publish_reader(planner, "rival", 9_000)
    assert (planner.plan(), planner.plan(["html", "url"])) == ("cheap", "rival")

    publish_reader(planner, "rival", 1_000)
    assert planner.plan() == "rival"


def test_the_listing_that_really_did_the_step_is_the_one_remembered(planner):
    publish_reader(planner, "fallback", 11_000)
    planner.plan()

    planner.finish("fallback", True)

    assert planner.plan() == "fallback"


def test_a_proven_workflow_is_dropped_once_it_fails_or_is_withdrawn(planner):
    planner.finish(planner.plan(), True)
    planner.index.remove("cheap")
    assert planner.plan() == "dear"

    planner.finish("dear", True)
    publish_reader(planner, "rival", 19_000)
    planner.finish(planner.plan(), False)

    assert planner.plan() == "rival"


def test_experience_is_bounded(planner):
    for number in range(300):
        planner.now += 1
        planner.plan(["html", f"field{number}"])
        planner.finish(f"reader{number}", number % 10 == 0)
        planner.finish(f"other{number}", True)

    assert (len(planner.experience.workflows), len(planner.experience.pairings)) == (32, 256)


def test_experience_completes_more_tasks_than_profiles_alone():
    without, learnt = (
        fmean(run.completed for run in World(500, 0.3).run(learning=learning))
        for learning in (False, True)
    )

    assert learnt > without + 0.05
