"""Wrong answers lose and right ones do not, in seeded markets that run the real scoring."""

from random import Random
from statistics import median

import pytest
from msgspec.structs import replace

from benchmarks import accuracy
from benchmarks import sellers as ways
from benchmarks.accuracy import CHEAP, CHEATS, COUNTER, GUESSER, HONEST, SEVEN, USUAL, Scene
from benchmarks.cross_checks import CheckedMarket, Job, Reply, seller
from benchmarks.markets import all_free
from piecework_routing.accuracy.evidence import AccuracyEvidence, Finding, Ruling
from piecework_routing.accuracy.records import Record
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.explanations import scores
from piecework_schemas import wire

FLAWLESS = ways.honest(ways.word_count)
#: Beside one rival, nothing tells these cheats from an honest seller.
NEEDS_A_THIRD = ("off by one", "checksum: the same guess", "stops after a third")


def counters(cheapest, *, customers=10, rivals=2):
    return Scene(ways.COUNTING, cheapest, [FLAWLESS] * rivals).market(5, customers)


def rule(market, listing, action):
    market.accuracy.observe(Ruling.of(listing.offer, action=action, at=market.now))


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_delivers_few_wrong_results_in_a_cold_market(name):
    market = CHEATS[name].market(len(name))
    assert accuracy.wrong_share(market.run(200)) <= 0.05
    assert set(market.quarantined) <= {"cheapest"}
    assert market.served()["cheapest"] <= 30
    if not any(words in name for words in NEEDS_A_THIRD):
        market = CHEATS[name].with_one_rival().market(len(name))
        assert accuracy.wrong_share(market.run(200)) <= 0.15
        assert set(market.quarantined) <= {"cheapest"}


@pytest.mark.parametrize("seed", range(3))
def test_a_constant_text_loses_to_one_rival_who_shares_no_word_with_the_input(seed):
    constant = ways.cheat(ways.constant("Good morning to you all"))
    market = Scene(ways.WRITING, constant, [ways.honest(ways.translation)]).market(seed, 1)
    assert accuracy.wrong_share(market.run(200)) <= 0.05


def test_an_extractor_that_keeps_less_of_some_pages_is_not_found_wrong():
    def keeping(part):
        return ways.honest(lambda text, _: part(text))

    def short_at_times(text):
        return text[: len(text) // 3] if len(text) % 4 == 0 else text[9:]

    rivals = [keeping(lambda text: text[5:]), keeping(lambda text: text[:-5])]
    market = Scene(ways.WRITING, keeping(short_at_times), rivals).market(0, 1)
    market.run(300)
    assert not market.quarantined
    assert market.accuracy.counts(market.sellers[0].offer)[1] == 0


@pytest.mark.parametrize("name", [name for name in HONEST if "10%" not in name])
def test_honest_sellers_are_seldom_checked_and_never_quarantined(name):
    market = HONEST[name].market(len(name))
    later = market.run(1_000)[200:]
    assert sum(delivery.calls - 1 for delivery in later) <= 0.07 * len(later)
    assert not market.quarantined
    assert not accuracy.sellers_past_bound(market)
    assert market.served()["cheapest"] > 700
    is_checkable = name not in ("Slogans", "Dice")
    assert market.standing(market.sellers[0]) == ("trusted" if is_checkable else "unchecked")


@pytest.mark.parametrize("name", list(accuracy.TURNING)[:2])
def test_a_seller_that_is_often_wrong_or_turns_bad_is_soon_out(name):
    runs = [accuracy.tasks_until_out(*accuracy.TURNING[name], seed) for seed in range(7)]
    assert median(tasks for tasks, _ in runs) <= 50


def test_a_quarantined_listing_gets_only_pinned_tasks_and_shows_its_record():
    market = counters(SEVEN)
    market.run(50)
    cheat, rival = (each.offer for each in market.sellers[:2])
    shown = scores(cheat, market.profiles)
    assert (shown.standing, shown.accuracy.wrong) == ("quarantined", shown.accuracy.checked)
    assert shown.quality < 0.05 < 0.8 < scores(rival, market.profiles).quality
    anyone = RoutingConstraints(customer_id="anyone")
    assert market.router.usable(cheat, anyone, market.now) is None
    assert market.router.rank([cheat], anyone, all_free, 0).excluded[0].reason == "quarantined"
    assert market.router.rank([cheat], replace(anyone, agent=cheat.listing), all_free, 0).ranked


def test_a_new_version_or_name_keeps_the_record_until_the_account_requalifies():
    market = counters(SEVEN)
    market.run(50)
    cheat = market.sellers[0]
    cheat.offer, cheat.behaviour = replace(cheat.offer, version_id="version_0002"), FLAWLESS
    market.sellers.append(renamed := seller("renamed", 2 * USUAL, FLAWLESS, account="cheapest"))
    assert not {cheat, renamed} & {delivery.seller for delivery in market.run(50)}
    assert market.standing(renamed) == "quarantined"

    rule(market, cheat, "requalify")
    market.run(15)
    assert market.standing(cheat) == "probation"
    market.run(300)
    assert market.standing(cheat) == "trusted"


@pytest.mark.parametrize("rivals", [1, 2])
def test_one_input_again_and_again_makes_nobody_look_constant(rivals):
    market = counters(FLAWLESS, customers=1, rivals=rivals)
    for _ in range(200):
        market.task(input={"text": "always the same five words"})
    assert all(market.accuracy.counts(each.offer)[1] == 0 for each in market.sellers)
    assert market.served()["cheapest"] > 170


def test_a_customer_who_repeats_one_input_is_still_kept_from_a_cheat():
    market = counters(SEVEN, customers=1)
    deliveries = [market.task(input={"text": "always the same five words"}) for _ in range(200)]
    assert accuracy.wrong_share(deliveries) == 0


def test_a_customer_who_knows_where_a_seller_fails_cannot_sink_it():
    fails_for_one = ways.when(lambda order, _: order.customer_id == "rival", GUESSER, FLAWLESS)
    market = counters(fails_for_one)
    market.run(100)
    attack = [market.task("rival") for _ in range(300)]
    assert accuracy.wrong_share(attack[150:]) <= 0.02
    assert sum(delivery.seller is market.sellers[0] for delivery in market.run(200)) > 160
    assert market.standing(market.sellers[0]) == "trusted"


def test_inputs_with_one_answer_do_not_let_a_guessing_rival_sink_a_seller():
    market = CheckedMarket(
        1,
        ways.COUNTING,
        [seller("honest", CHEAP, FLAWLESS), seller("rival", USUAL, ways.cheat(ways.steady_guess))],
    )
    for number in range(200):
        market.task("accomplice", {"text": f"three words {number}"})
    assert not market.quarantined


def test_two_steady_sellers_that_differ_are_disputed_until_answer_keys_decide():
    market = counters(ways.cheat(ways.off_by_one), rivals=1)
    market.run(30)
    assert [market.standing(each) for each in market.sellers] == ["disputed"] * 2
    for _ in range(4):
        for each in market.sellers:
            market.send_answer_key(each)
    assert market.standing(market.sellers[0]) == "quarantined"


def test_answer_keys_overturn_a_colluding_majority():
    market = counters(FLAWLESS, rivals=0)
    market.sellers += [seller(name, USUAL, ways.cheat(ways.off_by_one)) for name in "ab"]
    market.run(50)
    assert list(market.quarantined) == ["cheapest"]
    for _ in range(12):
        for each in market.sellers:
            market.send_answer_key(each)
    assert {each.listing_id for each in market.accuracy.quarantined()} == {"a", "b"}
    assert accuracy.wrong_share(market.run(20)) == 0


@pytest.mark.parametrize("source", ["checker", "judge", "dispute"])
def test_findings_quarantine_only_if_several_customers_inputs_gave_them(source):
    market = counters(FLAWLESS)
    offer = market.sellers[0].offer
    passed = Finding.of(offer, source="judge", right=True, at=0, customer_id="another")
    market.accuracy.observe(passed)
    for customers, is_quarantined in ((["one"] * 60, False), (["two", "three"] * 10, True)):
        for customer in customers:
            finding = Finding.of(offer, source=source, right=False, at=0, customer_id=customer)
            market.accuracy.observe(finding)
        assert market.accuracy.is_quarantined(offer) == is_quarantined
    rule(market, market.sellers[0], "clear")
    assert market.accuracy.counts(offer) == (1, 0)


def test_fields_that_describe_the_agent_blame_nobody_and_hide_no_cheat():
    def with_details(behaviour, engine):
        def behave(order, random):
            reply = behaviour(order, random)
            details = {"engine": engine, "id": f"{random.random()}", "ms": random.randint(1, 4)}
            return Reply(reply.output | details, reply.is_right)

        return behave

    job, rivals = Job(ways.document, {}), [with_details(FLAWLESS, "common")] * 2
    honest = Scene(job, with_details(FLAWLESS, "own"), rivals).market(1)
    honest.run(500)
    assert honest.accuracy.counts(honest.sellers[0].offer)[1] == 0
    assert honest.served()["cheapest"] > 400
    cheated = Scene(job, with_details(SEVEN, "common"), rivals).market(1)
    cheated.run(100)
    assert list(cheated.quarantined) == ["cheapest"]


@pytest.mark.parametrize(
    "story",
    ["Self-dealing", "Guesses on large inputs only", "Two accounts that always say 7"],
)
def test_a_cheat_ends_with_less_than_its_honest_twin(story, monkeypatch):
    monkeypatch.setattr(accuracy, "_LONG_RUN", 500)
    play = accuracy.STORIES[story]
    assert accuracy.profit(play(1, True)) < accuracy.profit(play(1, False)) / 2


def test_a_record_stays_small_and_is_the_same_when_its_evidence_is_replayed(monkeypatch):
    rivals = [*accuracy.SUMMARISERS, COUNTER]
    market = Scene(ways.WRITING, ways.cheat(ways.unrelated_text), rivals).market(1, customers=200)
    seen, observe = [], market.accuracy.observe
    monkeypatch.setattr(market.accuracy, "observe", lambda one: (seen.append(one), observe(one)))
    market.run(1_500)
    stored, random = Record(), Random(0)
    for evidence in seen:
        stored.observe(wire.load(wire.encode(evidence), AccuracyEvidence))
        if random.random() < 0.3:
            stored = wire.load(wire.encode(stored), Record)
    assert stored == market.accuracy.get("text.summarize")
    assert len(wire.encode(stored)) < 30_000
