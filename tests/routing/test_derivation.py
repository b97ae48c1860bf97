from functools import partial
from itertools import pairwise

import pytest

from benchmarks.offers import make_index, make_offer
from piecework_routing.derivation.derive import derive
from piecework_routing.ranking.estimates import Estimate
from piecework_schemas import limits
from piecework_schemas.errors import NoPlan, PriceAboveCap


def job(name, inputs, outputs, base=10_000, **more):
    fields = {"inputs": tuple(inputs.split()), "outputs": tuple(outputs.split())}
    return make_offer(name, base, **{"id": name, **fields, **more})


def at_list_price(offer, seconds=None, unusable=()):
    if offer.listing_id in unusable:
        return None
    return Estimate(offer.ceiling, (seconds or {}).get(offer.listing_id, 1), 1, 0.9)


def plan(offers, have, want, *, facts="", estimate=at_list_price, **terms):
    have, facts = frozenset(have.split()), frozenset(facts.split())
    return derive(make_index(offers), have, facts, want.split(), estimate, **terms)


def names(derivation):
    return [step.offer.listing_id for step in derivation.steps]


def test_a_shared_step_counts_once_and_time_is_the_critical_path():
    shared = [job("read", "html", "text", 30_000), job("sum", "text", "summary", 1_000)]
    direct = [job("a", "html", "summary", 20_000), job("b", "html", "tags", 20_000)]
    offers = [*shared, job("tag", "text", "tags", 1_000), *direct]

    cheap = plan(offers, "html", "summary tags", prefer="cost")
    quick = plan(offers, "html", "summary tags", prefer="speed")

    assert (names(cheap), cheap.cost, cheap.seconds) == (["read", "sum", "tag"], 32_000, 2)
    assert [step.sources for step in cheap.steps] == [{"html": None}, {"text": 0}, {"text": 0}]
    assert cheap.outputs == {"summary": 1, "tags": 2}
    assert (sorted(names(quick)), quick.seconds) == (["a", "b"], 1)
    assert quick.quality == pytest.approx(0.81)


def test_optional_inputs_are_fed_only_where_that_adds_no_wait():
    last = job("sum", "text", "summary", optional_inputs=("url", "title", "tags", "tone"))
    offers = [job("read", "html", "text title"), job("tag", "html", "tags"), last]

    derivation = plan(offers, "html url", "summary tags")

    step, read = derivation.steps[names(derivation).index("sum")], names(derivation).index("read")
    assert step.sources == {"text": read, "url": None, "title": read}
    assert step.after == (read,)


def test_a_step_waits_for_the_one_that_causes_its_fact():
    pay = job("pay", "cart", "receipt", effects=("paid",))
    offers = [pay, job("ship", "cart", "parcel", requires=("paid",))]

    derivation = plan(offers, "cart", "parcel")

    assert (names(derivation), derivation.steps[1].after) == (["pay", "ship"], (0,))
    assert names(plan(offers, "cart", "parcel", facts="paid")) == ["ship"]


def test_effects_are_not_worth_a_saving():
    offers = [job("buy", "cart", "total", 0, effects=("ordered",)), job("add", "cart", "total")]

    assert names(plan(offers, "cart", "total", prefer="cost")) == ["add"]


def test_an_undo_is_never_chosen():
    place = job("shop", "cart", "order", id="place", effects=("ordered",), undo="cancel")
    cancel = job("shop", "order", "refund", id="cancel")

    with pytest.raises(NoPlan, match='No capability produces "refund"'):
        plan([place, cancel], "cart", "refund")


def test_a_seller_cannot_bar_a_rival_by_naming_its_capability_as_an_undo():
    spoiler = job("spoiler", "cart", "order", effects=("ordered",), undo="read")

    assert names(plan([spoiler, job("read", "html", "text")], "html", "text")) == ["read"]


def test_what_the_input_already_has_takes_no_step():
    derivation = plan([job("read", "html", "text")], "html text", "text")

    assert (derivation.steps, derivation.outputs, derivation.cost) == ([], {"text": None}, 0)


def test_the_cap_bounds_the_base_fees_of_the_whole_workflow():
    offers = [
        job("slow", "a", "b", 1_000),
        job("fast", "a", "b", 9_000),
        job("end", "b", "c", 1_000),
    ]
    estimate = partial(at_list_price, seconds={"slow": 9})
    capped = partial(plan, offers, "a", "c", estimate=estimate, prefer="speed")

    assert names(capped(max_price=10_000)) == ["fast", "end"]
    assert names(capped(max_price=9_999)) == ["slow", "end"]
    assert names(capped(max_price=0, base_fee=lambda _: 0)) == ["fast", "end"]
    with pytest.raises(PriceAboveCap, match=r"costs 0\.002000, above max_price of 0\.000000"):
        capped(max_price=0)


def test_a_pairing_to_avoid_is_routed_around():
    offers = [job("one", "a", "b", 1_000), job("two", "a", "b", 2_000), job("end", "b", "c")]

    derivation = plan(offers, "a", "c", avoid=lambda producer, _: producer.listing_id == "one")

    assert names(derivation) == ["two", "end"]


@pytest.mark.parametrize(
    ("want", "unusable", "message"),
    [
        ("poem", (), 'No capability produces "poem"'),
        ("summary", (), 'leads to "summary". Adding "html" to input would unlock one.$'),
        ("summary", ("sum",), 'No agent that this task can use produces "summary"'),
        ("summary", ("read",), 'Adding "text" to input .* can use produces "text"'),
        ("parcel", (), 'Adding "cart" to input, and "paid" to facts would unlock one'),
        ("hen", (), 'Adding "egg" to input'),
    ],
)
def test_with_no_workflow_the_error_names_the_way_out(want, unusable, message):
    offers = [
        job("read", "html", "text"),
        job("sum", "text", "summary"),
        job("ship", "cart", "parcel", requires=("paid",)),
        job("lay", "hen", "egg"),
        job("hatch", "egg", "hen"),
    ]

    with pytest.raises(NoPlan, match=message):
        plan(offers, "url", want, estimate=partial(at_list_price, unusable=unusable))


def test_a_workflow_has_a_limit_of_steps():
    most = limits.WORKFLOW_STEPS
    chain = [job(f"job{a}", f"f{a}", f"f{b}", 1) for a, b in pairwise(range(most + 2))]
    leap = job("leap", "f0", "f2", 1_000_000)

    assert len(plan(chain, "f0", f"f{most}").steps) == most
    assert names(plan([*chain, leap], "f0", f"f{most + 1}", prefer="cost"))[0] == "leap"
    with pytest.raises(NoPlan, match=f"at most {most} steps"):
        plan(chain, "f0", f"f{most + 1}")


def test_only_offers_that_could_matter_are_priced():
    offers = [job("read", "html", "text"), *(job(f"o{n}", "html", f"f{n}") for n in range(500))]
    priced = []

    plan(
        offers, "html", "text", estimate=lambda offer: priced.append(offer) or at_list_price(offer)
    )

    assert priced == offers[:1]


def test_a_crowd_of_unusable_offers_does_not_hide_a_workflow():
    crowd = [job(f"crowd{number}", "a", "c", 1) for number in range(600)]
    offers = [*crowd, job("first", "a", "b"), job("second", "b", "c")]
    estimate = partial(at_list_price, unusable={offer.listing_id for offer in crowd})

    assert names(plan(offers, "a", "c", estimate=estimate)) == ["first", "second"]


def test_bounded_search_finds_the_cheapest_of_many_rivals_at_every_step():
    offers = [
        job(f"s{step}r{rival}", f"f{step}", f"f{step + 1}", 1_000 + (rival - step) % 100)
        for step in range(10)
        for rival in range(100)
    ]

    assert names(plan(offers, "f0", "f10", prefer="cost")) == [f"s{n}r{n}" for n in range(10)]


def test_a_crowd_of_short_dear_routes_does_not_hide_one_within_the_cap():
    crowd = [job(f"crowd{number}", "a", "c", 5_000) for number in range(600)]
    offers = [*crowd, job("first", "a", "b", 1_000), job("second", "b", "c", 1_000)]

    assert names(plan(offers, "a", "c", max_price=2_000)) == ["first", "second"]
