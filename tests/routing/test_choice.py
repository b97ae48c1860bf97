from math import isfinite

import pytest

from benchmarks.offers import make_offer
from piecework_schemas.requests import Weights

CHEAP, DEAR = make_offer("cheap", 10_000), make_offer("dear", 30_000)
BOTH = [CHEAP, DEAR]


def reasons(ranking):
    return {out.offer.listing_id: out.reason for out in ranking.excluded}


def test_under_cost_the_cheaper_wins_from_the_first_call_however_slow(desk):
    chosen = desk.serve({DEAR: {"seconds": 0.01}, CHEAP: {"seconds": 9}}, 300, prefer="cost")

    assert set(chosen) == {CHEAP}


@pytest.mark.parametrize("slow_price", [0, 100, 30_000])
def test_under_speed_a_sole_customer_finds_the_faster_within_a_few_calls(desk, slow_price):
    slow = make_offer("slow", slow_price)

    chosen = desk.serve({slow: {"seconds": 0.3}, DEAR: {"seconds": 0.1}}, 100, prefer="speed")

    assert chosen[4:].count(DEAR) >= 92


def test_a_slow_first_call_does_not_bury_the_faster(desk):
    desk.establish(CHEAP, seconds=0.3)
    desk.see(DEAR, seconds=1.0)

    chosen = desk.serve({CHEAP: {"seconds": 0.3}, DEAR: {"seconds": 0.05}}, 30, prefer="speed")

    assert chosen[-20:].count(DEAR) >= 18


@pytest.mark.parametrize("cheap_price", [0, 10_000])
def test_under_quality_the_better_judged_wins(desk, cheap_price):
    cheap = make_offer("cheap", cheap_price)

    chosen = desk.serve({cheap: {"score": 7}, DEAR: {"score": 10}}, 100, prefer="quality")

    assert chosen[20:].count(DEAR) >= 72


def test_only_the_proportions_of_weights_count(desk):
    desk.establish(CHEAP, seconds=3)
    desk.establish(DEAR, seconds=1)

    assert desk.order(BOTH, prefer=Weights(speed=200, cost=100)) == [DEAR, CHEAP]
    assert desk.order(BOTH, prefer=Weights(speed=0.1, cost=0.2)) == [CHEAP, DEAR]


def test_cost_is_what_was_billed(desk):
    metered = make_offer("metered", 1_000, ceiling=100_000)
    assert desk.order([CHEAP, metered], prefer="cost")[0] is metered

    desk.see(metered, 3, charged=60_000)

    assert desk.order([CHEAP, metered], prefer="cost")[0] is CHEAP


def test_time_outs_count_as_time_but_quick_failures_are_no_speed(desk):
    hangs, snaps = make_offer("hangs"), make_offer("snaps")
    for number in range(100):
        fails = {"customer": f"regular{number % 20}", "verified": number % 7 > 0}
        desk.see(hangs, seconds=1 if fails["verified"] else 10, **fails)
        desk.see(snaps, seconds=1 if fails["verified"] else 0.001, **fails)

    assert desk.estimate(hangs).seconds == pytest.approx(2.2, abs=0.2)
    assert desk.estimate(snaps).seconds == pytest.approx(1)


def test_a_subscriber_is_routed_by_their_real_price(desk):
    waived = frozenset({"dear"})

    assert desk.order(BOTH, prefer="cost", waived=waived) == [DEAR, CHEAP]
    assert desk.order(BOTH, max_price=0, waived=waived) == [DEAR]
    assert desk.order(BOTH, prefer="cost") == [CHEAP, DEAR]


def test_no_samples_and_a_price_of_zero_give_a_finite_score(desk):
    free = make_offer("free", 0)

    ranked = desk.rank([CHEAP, free], trials=False).ranked

    assert [entry.offer for entry in ranked] == [free, CHEAP]
    assert all(isfinite(entry.penalty) for entry in ranked)
    assert isfinite(desk.rank([free]).ranked[0].penalty)


@pytest.mark.parametrize(
    ("constraints", "reason"),
    [
        ({"max_price": 29_999}, "above_max_price"),
        ({"deny": ("dear",)}, "denied"),
        ({"deny": ("dear/agent",), "allow": ("dear", "cheap")}, "denied"),
        ({"allow": ("cheap/agent", "dea", "dear/other")}, "not_allowed"),
        ({"agent": "cheap/agent", "version": "1.0.0"}, "not_pinned"),
        ({"max_latency_seconds": 2}, "too_slow"),
        ({"min_quality": 0.85}, "low_quality"),
        ({"absent": [DEAR]}, "absent"),
    ],
)
def test_a_hard_limit_leaves_an_offer_out(desk, constraints, reason):
    desk.establish(CHEAP)
    desk.establish(DEAR, seconds=3, score=6)

    ranking = desk.rank(BOTH, **constraints)

    assert [entry.offer for entry in ranking.ranked] == [CHEAP]
    assert reasons(ranking) == {"dear": reason}


def test_a_pinned_version_must_match(desk):
    assert reasons(desk.rank([CHEAP], agent="cheap/agent", version="2")) == {
        "cheap": "other_version"
    }


def test_an_unadmitted_seller_is_reached_only_by_a_pin_or_by_themselves(desk):
    offer = make_offer("new", admitted=False)

    assert reasons(desk.rank([offer], allow=("new",))) == {"new": "not_admitted"}
    assert desk.order([offer], agent="new/agent") == desk.order([offer], customer="new") == [offer]


def test_a_busy_offer_yields_to_a_comparable_one_only(desk):
    similar = make_offer("similar", 12_000)

    assert desk.order([*BOTH, similar], prefer="cost", busy=[CHEAP]) == [similar, CHEAP, DEAR]
