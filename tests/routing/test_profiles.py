from math import isfinite
from random import Random

import msgspec
import pytest

from benchmarks.offers import make_offer
from piecework_routing.reputation.observations import Observation, Rating
from piecework_routing.reputation.profiles import Profile

OFFER = make_offer("acme", ceiling=50_000)


def random_outcomes(random, count):
    for second in range(count):
        about = {
            "listing_id": "acme",
            "capability_id": "text.summarize",
            "version_id": f"version_{max(0, second // 700 - (random.random() < 0.05)):04d}",
            "customer_id": f"customer{int(random.paretovariate(0.3)) % 500}",
            "at": second + random.uniform(-3, 3),
        }
        if random.random() < 0.1:
            yield Rating(**about, stars=random.randint(1, 5))
        else:
            yield Observation(
                **about,
                verified=random.random() < (0.95 if second // 200 % 2 else 0.4),
                seconds=random.choice([0, 0.001, 1, 3_600]),
                charged=random.randrange(60_000),
                ceiling=50_000,
                base=10_000,
                score=random.choice([None, 1, 10]),
            )


def stored(profile):
    """As jsonb would give it back, with its keys in another order."""
    return msgspec.json.decode(msgspec.json.encode(profile, order="sorted"), type=Profile)


@pytest.mark.parametrize("seed", range(3))
def test_a_stored_profile_stays_small_sane_and_equal_to_one_kept_in_memory(desk, seed):
    shared = Profile()
    for number, seen in enumerate(random_outcomes(Random(seed), 2_500)):
        desk.profiles.observe(seen)
        shared = stored(shared) if number % 10 == 0 else shared
        shared.observe(seen)
        estimate = desk.estimate(OFFER, seen.customer_id)
        assert 0 < estimate.quality <= estimate.success < 1
        assert 10_000 <= estimate.cost <= 50_000
        assert isfinite(estimate.seconds)

    assert shared == desk.profile(OFFER)
    assert len(msgspec.json.encode(shared)) < 16_000


def test_a_replaced_profile_is_used_at_once(desk):
    desk.establish(OFFER, seconds=2)
    slow = stored(desk.profile(OFFER))
    desk.profiles.replace("acme", "text.summarize", Profile())
    desk.establish(OFFER, seconds=0.5)
    assert desk.estimate(OFFER).seconds == pytest.approx(0.5)

    desk.profiles.replace("acme", "text.summarize", slow)

    assert desk.estimate(OFFER).seconds == pytest.approx(2)


def test_a_change_that_several_customers_see_is_soon_believed(desk):
    for _ in range(5):
        desk.establish(OFFER, seconds=1)

    for number in range(15):
        desk.see(OFFER, customer=f"regular{number % 3}", seconds=10)

    assert desk.estimate(OFFER).seconds > 5


def test_a_change_that_one_customer_sees_is_believed_for_them_alone(desk):
    desk.establish(OFFER, seconds=1)

    desk.see(OFFER, 15, seconds=10)

    assert desk.estimate(OFFER, "ann").seconds > 6
    assert desk.estimate(OFFER).seconds < 1.2


def test_old_outcomes_fade_with_time(desk):
    desk.see(OFFER, 20, seconds=1)
    desk.now += 60 * 86_400

    desk.see(OFFER, 3, seconds=1.5)

    assert desk.estimate(OFFER, "ann").seconds > 1.3


@pytest.mark.parametrize(
    "harm", [{"verified": False, "seconds": 10}, {"seconds": 10}, {"charged": 50_000}, {"score": 1}]
)
def test_no_single_customer_can_break_a_listing(desk, harm):
    rival = make_offer("rival", 17_000)
    desk.establish(OFFER)
    desk.establish(rival)

    for number in range(100):
        desk.see(OFFER, 10, **harm)
        desk.see(OFFER, customer=f"regular{number % 20}")
        assert desk.order([rival, OFFER], customer="stranger")[0] is OFFER


def test_an_erratic_flood_does_not_wear_away_what_others_saw(desk):
    desk.establish(OFFER)

    for _ in range(200):
        desk.see(OFFER, 8, seconds=10)
        desk.see(OFFER, 8, verified=False)
        desk.see(OFFER, 8, seconds=0.1)

    assert desk.estimate(OFFER).success > 0.96


def test_no_single_customer_can_make_a_listing(desk):
    desk.establish(OFFER, seconds=4, score=6)
    before = desk.estimate(OFFER)

    desk.see(OFFER, 1_000, seconds=0.1, score=10)

    assert desk.estimate(OFFER).seconds > 0.8 * before.seconds
    assert desk.estimate(OFFER).quality < before.quality + 0.02


def test_stars_count_when_many_customers_give_them(desk):
    desk.establish(OFFER)
    before = desk.estimate(OFFER).quality
    for _ in range(200):
        desk.see(OFFER)
        desk.rate(OFFER, 1)
    assert before - 0.04 < desk.estimate(OFFER).quality < before

    for number in range(40):
        desk.rate(OFFER, 1, f"regular{number % 20}")

    assert desk.estimate(OFFER).quality < before - 0.2


def test_a_new_version_has_its_own_price_and_a_discounted_history(desk):
    same, new = make_offer("same", 70_000), make_offer("acme", 70_000, version=2)
    desk.establish(OFFER, seconds=2)
    desk.establish(same, seconds=2)
    assert (desk.estimate(new).cost, desk.estimate(new).seconds) == (70_000, pytest.approx(2))

    for number in range(20):
        for offer in (same, new):
            desk.see(offer, customer=f"later{number}", seconds=1.5)

    assert desk.estimate(new).seconds < desk.estimate(same).seconds - 0.1


def test_an_older_versions_failures_do_not_take_the_new_one_offline(desk):
    new = make_offer("acme", version=2)
    desk.see(new)

    for customer in ("ann", "bob", "cat", "ann", "ann"):
        desk.see(OFFER, customer=customer, verified=False)

    assert desk.profile(new).version_id == new.version_id
    assert desk.order([new]) == [new]
