import re

import msgspec
import pytest

from benchmarks.offers import make_offer
from piecework_routing.ranking.explanations import scores, standing, verdicts
from piecework_routing.ranking.results import RankingSummary
from piecework_schemas.money import Money
from piecework_schemas.requests import Weights

CHEAP, FAST = make_offer("cheap", 10_000), make_offer("fast", 30_000)


@pytest.fixture
def desk(desk):
    desk.establish(CHEAP, seconds=2)
    desk.establish(FAST, seconds=0.2)
    return desk


def worded(ranking):
    summary = msgspec.json.decode(msgspec.json.encode(ranking.summary()), type=RankingSummary)
    return [(one.agent, one.rank, one.reason) for one in verdicts(summary)]


def test_a_customer_sees_why_each_won_or_lost(desk):
    offers = [CHEAP, FAST, make_offer("shunned")]

    assert worded(desk.rank(offers, prefer="speed", deny=("shunned",), trials=False)) == [
        (
            "fast/agent",
            1,
            "It is faster than the runner-up, cheap/agent. "
            "Expected: 0.030000 a result, in 200 ms, completed 100% of the time.",
        ),
        (
            "cheap/agent",
            2,
            "It is slower than fast/agent. "
            "Expected: 0.010000 a result, in 2.0 s, completed 100% of the time.",
        ),
        ("shunned/agent", None, "It is on the task's deny list."),
    ]


def test_the_reason_follows_the_customers_weights(desk):
    _, (_, _, reason) = worded(desk.rank([CHEAP, FAST], prefer=Weights(cost=1), trials=False))

    assert reason.startswith("It costs more than cheap/agent.")


def test_a_trial_is_called_one(desk):
    trial, best = worded(desk.rank([CHEAP, make_offer("new")]))

    assert re.match("It was given a trial.*not yet timed", trial[2])
    assert "stood by" in best[2]


def test_a_busy_agent_is_called_busy(desk):
    twin = make_offer("twin")
    desk.establish(twin, seconds=2)

    winner, loser = worded(desk.rank([CHEAP, twin], busy=[CHEAP], trials=False))

    assert "It had room" in winner[2]
    assert loser[2].startswith("It was busy.")


def test_a_summary_is_bounded(desk):
    offers = [make_offer(f"seller{number}", number) for number in range(500)]

    summary = desk.rank(offers, max_price=249).summary()

    assert (len(verdicts(summary)), summary.omitted) == (16, 484)


def places(desk, offer):
    return {one.prefer: one for one in standing(offer, [CHEAP, FAST], desk.router, desk.now)}


def test_a_seller_who_follows_the_advice_moves_up(desk):
    before = places(desk, FAST)
    assert (before["speed"].rank, before["cost"].rank, before["cost"].among) == (1, 2, 2)
    target = re.match(
        r"An estimated bill under (\S+) .* pass cheap/agent", before["cost"].advice[0]
    )
    price = Money.parse(target[1])

    assert places(desk, make_offer("fast", price))["cost"].rank == 1
    assert places(desk, make_offer("fast", price + 100))["cost"].rank == 2


def test_a_seller_is_told_what_keeps_them_out(desk):
    for customer in ("ann", "bob", "cat"):
        desk.see(FAST, customer=customer, verified=False)

    assert places(desk, FAST)["speed"].rank is None
    assert "admits" in places(desk, make_offer("new", admitted=False))["cost"].advice[0]


def test_scores_show_what_was_seen(desk):
    metered = make_offer("metered", 10_000, ceiling=50_000)
    for number in range(20):
        charged = 50_000 if number % 2 else 10_000
        desk.see(metered, customer=f"regular{number}", seconds=1 + number / 10, charged=charged)

    seen = scores(metered, desk.profiles)

    assert (seen.p50_seconds, seen.p95_seconds) == (1.9, 2.8)
    assert (seen.verified_rate, seen.samples) == (1, 20)
    assert seen.near_ceiling == pytest.approx(0.5, abs=0.01)
    assert seen.mean_charge == pytest.approx(30_000, rel=0.02)
    assert scores(FAST, desk.profiles).speed > seen.speed
    assert scores(CHEAP, desk.profiles).cost > seen.cost
    assert scores(CHEAP, desk.profiles).near_ceiling == 0


def test_an_untried_offer_has_no_figures(desk):
    seen = scores(make_offer("new", 0), desk.profiles)

    assert (seen.cost, seen.samples) == (1, 0)
    assert {seen.speed, seen.p50_seconds, seen.verified_rate, seen.mean_charge} == {None}
