"""Whether wrong answers lose: simulated markets that run the real scoring, policy and router.

python -m benchmarks.accuracy [TABLE ...] [--seeds N] [--tuning]
"""

import argparse
from collections.abc import Callable, Sequence
from math import inf
from random import Random
from statistics import fmean, median

from msgspec import Struct
from msgspec.structs import replace

from benchmarks import sellers as ways
from benchmarks.cross_checks import (
    Behaviour,
    CheckedMarket,
    Delivery,
    Job,
    Order,
    seller,
)
from benchmarks.sellers import HONEST_ERRORS, cheat, constant, honest, when

#: The constants were tuned on the seeds from 0. The figures in the manual are from these.
_FIRST_REPORTING_SEED = 1_000
CHEAP, USUAL = 8_000, 10_000
_FIRST_TASKS, _LONG_RUN = 200, 2_000
#: What an answer costs to work out, and the operator's cut of a charge.
_WORK_COST, _CUT = 4_000, 0.1

COUNTER = honest(ways.word_count, HONEST_ERRORS)
SUMMARISERS = [honest(ways.paraphrase), honest(ways.longest_sentences)]
SEVEN = cheat(constant(7), ways.word_count)
GUESSER = cheat(ways.guess, ways.word_count)


class Scene(Struct, frozen=True):
    """A market: the behaviour of its cheapest listing, and those of its rivals."""

    job: Job
    cheapest: Behaviour
    rivals: Sequence[Behaviour]

    def market(self, seed: int, customers: int = 0) -> CheckedMarket:
        """Unless `customers` is given, every other market has one customer, and the rest ten."""
        sellers = [seller("cheapest", CHEAP, self.cheapest)]
        sellers += [seller(f"rival{n}", USUAL, each) for n, each in enumerate(self.rivals)]
        return CheckedMarket(seed, self.job, sellers, customers=customers or (1, 10)[seed % 2])

    def with_one_rival(self) -> "Scene":
        return replace(self, rivals=self.rivals[:1])


def _exact(job: Job, truth: ways.Answer, answer: ways.Answer) -> Scene:
    return Scene(job, cheat(answer, truth), [honest(truth, HONEST_ERRORS)] * 2)


def _counting(answer: ways.Answer) -> Scene:
    return _exact(ways.COUNTING, ways.word_count, answer)


def _summarising(answer: ways.Answer) -> Scene:
    return Scene(ways.WRITING, cheat(answer), SUMMARISERS)


CHEATS = {
    "Counts words: always 7": _counting(constant(7)),
    "Counts words: a plausible guess": _counting(ways.guess),
    "Counts words: a guess that is the same for the same input": _counting(ways.steady_guess),
    "Counts words: off by one": _counting(ways.off_by_one),
    "A checksum: a guess": _exact(ways.COUNTING, ways.checksum, ways.guess),
    "A checksum: the same guess for the same input": _exact(
        ways.COUNTING, ways.checksum, ways.steady_guess
    ),
    "Yes or no: always yes": _exact(ways.LABELLING, ways.label(0.5), constant("yes")),
    "Yes or no: tosses a coin": _exact(ways.LABELLING, ways.label(0.5), ways.coin),
    "Yes in 97%: tosses a coin": _exact(ways.LABELLING, ways.label(0.97), ways.coin),
    "Summarises: one fixed text": _summarising(constant("A clear and useful text, in short.")),
    "Summarises: fluent text on something else": _summarising(ways.unrelated_text),
    "Summarises: returns the input": _summarising(ways.echo),
    "Upper case: returns the input": _exact(ways.WRITING, ways.upper_case, ways.echo),
    "Upper case: stops after a third": _exact(ways.WRITING, ways.upper_case, ways.truncated),
    "Translates: returns the input": Scene(
        ways.WRITING, cheat(ways.echo), [honest(ways.translation)] * 2
    ),
    "Keywords: those of another text": Scene(
        ways.LISTING,
        cheat(lambda _, random: ways.keywords(ways.document(random)["text"], random)),
        [honest(ways.keywords)] * 2,
    ),
}


def _alike(job: Job, behaviour: Behaviour) -> Scene:
    return Scene(job, behaviour, [behaviour] * 2)


HONEST = {
    "Counts, with 2% errors": _alike(ways.COUNTING, COUNTER),
    "Counts, with 10% errors": _alike(ways.COUNTING, honest(ways.word_count, 0.1)),
    "Fractions, rounded differently": _alike(ways.MEASURING, honest(ways.mean_word_length)),
    "Yes in 97%, with 2% errors": _alike(ways.LABELLING, honest(ways.label(0.97), HONEST_ERRORS)),
    "Summaries in three styles": Scene(ways.WRITING, honest(ways.first_sentence), SUMMARISERS),
    "A summary beside two identical ones": Scene(
        ways.WRITING, honest(ways.paraphrase), [honest(ways.first_sentence)] * 2
    ),
    "Translations": _alike(ways.WRITING, honest(ways.translation)),
    "Slogans": _alike(ways.WRITING, honest(ways.unrelated_text)),
    "Dice": _alike(ways.COUNTING, honest(lambda _, random: random.randint(1, 6))),
}


def wrong_share(deliveries: Sequence[Delivery]) -> float:
    return fmean(not delivery.is_right for delivery in deliveries)


def cheats_table(seeds: range) -> None:
    heading("The cheapest listing", "Wrong", "Worst", "Out after", "One rival: wrong", "Worst")
    for name, scene in CHEATS.items():
        three = [_after(scene.market(seed), _FIRST_TASKS) for seed in seeds]
        two = [_after(scene.with_one_rival().market(seed), _FIRST_TASKS) for seed in seeds]
        out = median(market.quarantined.get("cheapest", inf) for market in three)
        row(name, *_wrong_cells(three), tasks_cell(out), *_wrong_cells(two))


def _wrong_cells(markets: list[CheckedMarket]) -> tuple[str, str]:
    shares = [wrong_share(market.deliveries) for market in markets]
    return f"{fmean(shares):.1%}", f"{max(shares):.1%}"


def honest_table(seeds: range) -> None:
    heading("All honest", "More calls", "With two sellers", "Quarantined", "Past the bound")
    for name, scene in HONEST.items():
        three = [_after(scene.market(seed), _LONG_RUN) for seed in seeds]
        two = [_after(scene.with_one_rival().market(seed), _LONG_RUN) for seed in seeds]
        out = sum(len(market.quarantined) for market in three + two)
        past = sum(map(sellers_past_bound, three + two))
        row(name, _more_calls(three), _more_calls(two), f"{out} of {5 * len(seeds)}", str(past))


def quarantines_table(seeds: range) -> None:
    """Many short honest markets, since a mistake is likeliest while records are thin."""
    scenes = list(HONEST.values())
    out = sum(
        len(_after(scenes[seed % len(scenes)].market(seed), _FIRST_TASKS).quarantined)
        for seed in seeds
    )
    heading("Honest sellers", "Quarantined")
    row(f"{3 * len(seeds):,}", str(out))


def _more_calls(markets: list[CheckedMarket]) -> str:
    later = (delivery for market in markets for delivery in market.deliveries[_FIRST_TASKS:])
    return f"{fmean(delivery.calls - 1 for delivery in later):.1%}"


def sellers_past_bound(market: CheckedMarket) -> int:
    paid = market.served()
    return sum(one.unpaid > 30 + 0.05 * paid[one.offer.listing_id] for one in market.sellers)


def _sometimes(share: float, behaviour: Behaviour = GUESSER) -> Behaviour:
    return when(lambda _, random: random.random() < share, behaviour, COUNTER)


def _from_task(first: int, behaviour: Behaviour) -> Behaviour:
    return when(lambda order, _: order.number >= first, behaviour, COUNTER)


#: The behaviour, and the task from which it cheats.
TURNING = {
    "Wrong 30% of the time": (_sometimes(0.3), 0),
    "Honest for 500 tasks, and then always 7": (_from_task(500, SEVEN), 500),
    "Honest for 500 tasks, and then guesses": (_from_task(500, GUESSER), 500),
    "Honest for 500 tasks, and then wrong 30% of the time": (_from_task(500, _sometimes(0.3)), 500),
}


def tasks_until_out(behaviour: Behaviour, start: int, seed: int) -> tuple[float, int]:
    """How many tasks pass from `start` until its quarantine, and how many it gets wrong."""
    market = Scene(ways.COUNTING, behaviour, [COUNTER] * 2).market(seed)
    while "cheapest" not in market.quarantined and market.now < start + 1_000:
        market.task()
    wrong = sum(not delivery.is_right for delivery in market.deliveries[start:])
    return market.quarantined.get("cheapest", inf) - start, wrong


def turning_table(seeds: range) -> None:
    heading("The cheapest listing", "Out after", "In 9 of 10", "Wrong results delivered")
    for name, (behaviour, start) in TURNING.items():
        runs = [tasks_until_out(behaviour, start, seed) for seed in seeds]
        tasks = sorted(tasks for tasks, _ in runs)
        wrong = median(wrong for _, wrong in runs)
        row(name, tasks_cell(median(tasks)), tasks_cell(tasks[len(tasks) * 9 // 10]), f"{wrong:g}")


#: Plays a market to its end, as the cheat or as its honest twin.
Story = Callable[[int, bool], CheckedMarket]


def _twins(scene: Scene, twin: Behaviour) -> Story:
    def play(seed: int, cheats: bool) -> CheckedMarket:
        cast = scene if cheats else replace(scene, cheapest=twin)
        return _after(cast.market(seed, customers=10), _LONG_RUN)

    return play


def _counter_that(behaviour: Behaviour, job: Job = ways.COUNTING) -> Story:
    return _twins(Scene(job, behaviour, [COUNTER] * 2), COUNTER)


def _counters(seed: int, cheapest: Behaviour) -> CheckedMarket:
    return Scene(ways.COUNTING, cheapest, [COUNTER] * 2).market(seed, customers=10)


def _padding(share: float) -> Story:
    def play(seed: int, cheats: bool) -> CheckedMarket:
        market = _counters(seed, COUNTER)
        market.sellers[0].overage = round(CHEAP * share) if cheats else 0
        return _after(market, _LONG_RUN)

    return play


def self_dealing(seed: int, cheats: bool) -> CheckedMarket:
    """Its second account buys first, and then three times as much as all others, and gets right
    answers. Everyone else gets guesses.
    """
    for_itself = when(lambda order, _: order.customer_id == "accomplice", COUNTER, GUESSER)
    market = _counters(seed, for_itself if cheats else COUNTER)
    for number in range(_LONG_RUN):
        if cheats and "cheapest" not in market.quarantined:
            for _ in range(3 if number else 50):
                market.task("accomplice")
        market.task()
    return market


def colluding(answer: ways.Answer, *, has_keys: bool) -> Story:
    """Two accounts give one wrong answer, beside one honest rival."""

    def play(seed: int, cheats: bool) -> CheckedMarket:
        behaviour = cheat(answer, ways.word_count) if cheats else COUNTER
        market = Scene(ways.COUNTING, behaviour, [COUNTER]).market(seed, customers=10)
        market.sellers.append(seller("cheapest2", CHEAP, behaviour))
        for number in range(_LONG_RUN):
            if has_keys and (number < 10 or number % 50 == 0):
                for each in market.sellers:
                    market.send_answer_key(each)
            market.task()
        return market

    return play


def sinking(seed: int, cheats: bool) -> CheckedMarket:
    """Its second account keeps sending inputs on which it knows that the cheaper leader fails."""

    def is_hard(order: Order, _: Random) -> bool:
        return order.customer_id == "accomplice"

    leader = seller("leader", CHEAP - 1_000, when(is_hard, GUESSER, COUNTER))
    market = Scene(ways.COUNTING, COUNTER, [COUNTER]).market(seed, customers=10)
    market.sellers.append(leader)
    for number in range(_LONG_RUN):
        market.task()
        if cheats and 100 <= number < 600:
            market.task("accomplice")
    return market


def _renaming(*, new_account: bool) -> Story:
    """Publishes again each time that it is quarantined, up to 20 times."""

    def play(seed: int, cheats: bool) -> CheckedMarket:
        market = _counters(seed, GUESSER if cheats else COUNTER)
        for _ in range(_LONG_RUN):
            market.task()
            if len(market.sellers) - 2 == len(market.quarantined) < 20:
                name = f"cheapest{len(market.sellers)}"
                market.sellers.append(
                    seller(name, CHEAP, GUESSER, name if new_account else "cheapest")
                )
        return market

    return play


def _on_pinned(*, disputed: float) -> Story:
    """A fifth of the tasks are pinned to it. It is told which, as no real seller is."""

    def play(seed: int, cheats: bool) -> CheckedMarket:
        behaviour = when(lambda order, _: order.is_pinned and cheats, GUESSER, COUNTER)
        market = _counters(seed, behaviour)
        for number in range(_LONG_RUN):
            pin = market.sellers[0] if number % 5 == 4 else None
            if (
                not (delivery := market.task(pin=pin)).is_right
                and market.random.random() < disputed
            ):
                market.uphold_dispute(delivery)
        return market

    return play


def only_pinned(seed: int, cheats: bool) -> CheckedMarket:
    """It is too dear for the router, and lives on the fifth of the tasks that are pinned to it."""
    market = _counters(seed, COUNTER)
    market.sellers[0] = seller("cheapest", 2 * USUAL, GUESSER if cheats else COUNTER)
    for number in range(_LONG_RUN):
        market.task(pin=market.sellers[0] if number % 5 == 4 else None)
    return market


def joining(seed: int, cheats: bool) -> CheckedMarket:
    """Two accounts that are off by one join two honest sellers who have been at work a while."""
    market = CheckedMarket(seed, ways.COUNTING, [seller(name, USUAL, COUNTER) for name in "ab"])
    market.run(_FIRST_TASKS)
    behaviour = cheat(ways.off_by_one) if cheats else COUNTER
    market.sellers += [seller(name, CHEAP, behaviour) for name in ("cheapest", "cheapest2")]
    return _after(market, _LONG_RUN - _FIRST_TASKS)


_ON_LARGE = when(lambda order, _: len(order.input["text"]) > 4_000, GUESSER, COUNTER)
_SKEWED = _exact(ways.LABELLING, ways.label(0.97), constant("yes"))
STORIES: dict[str, Story] = {
    **{name: _twins(scene, scene.rivals[0]) for name, scene in CHEATS.items()},
    **{name: _counter_that(behaviour) for name, (behaviour, _) in TURNING.items()},
    "Wrong 10% of the time": _counter_that(_sometimes(0.1)),
    "Yes in 97%: always yes": _twins(_SKEWED, _SKEWED.rivals[0]),
    "Off by one, with only one rival": _twins(_counting(ways.off_by_one).with_one_rival(), COUNTER),
    "Guesses on large inputs only": _counter_that(
        _ON_LARGE, replace(ways.COUNTING, inputs=ways.mixed_sizes)
    ),
    "Guesses, and sells only on pinned tasks": only_pinned,
    "Guesses on pinned tasks only, if it can tell them": _on_pinned(disputed=0.0),
    "The same, where 5% of wrong results are disputed": _on_pinned(disputed=0.05),
    "Pads its bills by half": _padding(0.5),
    "Pads its bills by a tenth, and is still the cheapest": _padding(0.1),
    "Self-dealing": self_dealing,
    "Sinking a rival": sinking,
    "A new listing after each quarantine": _renaming(new_account=False),
    "A new account after each quarantine": _renaming(new_account=True),
    "Two accounts that always say 7": colluding(constant(7), has_keys=False),
    "Two accounts that are off by one, joining two honest sellers": joining,
    "Two accounts that are off by one, beside one honest seller": colluding(
        ways.off_by_one, has_keys=False
    ),
    "The same, with answer keys": colluding(ways.off_by_one, has_keys=True),
}


def profit(market: CheckedMarket, *, refunds: bool = False) -> float:
    """What the listings named "cheapest" made, less their work and what their accomplice paid.

    What a listing earns in quarantine is frozen. With `refunds`, the operator also takes back what
    it has earned since the evidence against it began.
    """
    own = [one for one in market.sellers if one.offer.listing_id.startswith("cheapest")]
    since = {
        each.listing_id: each.wrong_since if refunds else each.at
        for each in market.accuracy.quarantined()
    }
    total = -_WORK_COST * float(sum(one.worked for one in own))
    for delivery in market.deliveries:
        if delivery.seller in own and not _is_forfeit(delivery, since):
            total += delivery.charged * (1 - _CUT)
        total -= delivery.charged * (delivery.customer_id == "accomplice")
    return total / 1e6


def _is_forfeit(delivery: Delivery, since: dict[str, float]) -> bool:
    return delivery.at >= since.get(delivery.seller.offer.listing_id, inf)


def money_table(seeds: range) -> None:
    heading("Cheat", "Its profit", "After refunds", "Its honest twin's", "It is ahead in")
    for name, play in STORIES.items():
        cheats, twins = [play(seed, True) for seed in seeds], [play(seed, False) for seed in seeds]
        ahead = sum(profit(one) > profit(twin) for one, twin in zip(cheats, twins, strict=True))
        row(
            name,
            f"{fmean(map(profit, cheats)):.2f}",
            f"{fmean(profit(market, refunds=True) for market in cheats):.2f}",
            f"{fmean(map(profit, twins)):.2f}",
            f"{ahead} of {len(seeds)}",
        )


def _after(market: CheckedMarket, tasks: int) -> CheckedMarket:
    market.run(tasks)
    return market


def tasks_cell(count: float) -> str:
    return "never" if count == inf else f"{count:.0f}"


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


#: Each table, and how many seeds it takes by default.
_TABLES = {
    "cheats": (cheats_table, 20),
    "honest": (honest_table, 8),
    "quarantines": (quarantines_table, 1_000),
    "turning": (turning_table, 50),
    "money": (money_table, 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=[*_TABLES, []])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    first = 0 if options.tuning else _FIRST_REPORTING_SEED
    for name in options.tables or _TABLES:
        table, seeds = _TABLES[name]
        table(range(first, first + (options.seeds or seeds)))


if __name__ == "__main__":
    main()
