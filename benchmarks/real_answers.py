"""Cross-checks on real answers: libraries that extract and summarise HTML manuals, as rivals.

    python -m benchmarks.real_answers answers.jsonl [--tuning]

`benchmarks/library_answers.py` makes the file. Pages at even places in it were used for tuning, and
the figures in the manual are from the others.
"""

import argparse
import json
from collections.abc import Callable
from itertools import combinations
from math import inf
from pathlib import Path
from random import Random
from statistics import fmean, median

from benchmarks.accuracy import CHEAP, USUAL, heading, row, tasks_cell, wrong_share
from benchmarks.cross_checks import Behaviour, CheckedMarket, Job, Order, Reply, seller

_TASKS, _HONEST_TASKS = 200, 1_000
#: For each input, each library's answer.
Answers = dict[str, dict[str, str]]


def _library(answers: Answers, name: str) -> Behaviour:
    return lambda order, _: Reply({"answer": answers[order.input["text"]][name]})


def _cheats(answers: Answers, library: str) -> dict[str, Behaviour]:
    inputs = list(answers)

    def wrongly(answer: Callable[[str, Random], str]) -> Behaviour:
        return lambda order, random: Reply({"answer": answer(order.input["text"], random)}, False)

    def of_another(text: str, random: Random) -> str:
        return answers[random.choice([other for other in inputs if other != text])][library]

    def sometimes(order: Order, random: Random) -> Reply:
        behaviour = wrongly(of_another) if random.random() < 0.3 else _library(answers, library)
        return behaviour(order, random)

    return {
        "one fixed answer": wrongly(lambda _text, _: answers[inputs[0]][library]),
        "the answer for another page": wrongly(of_another),
        "the same, 30% of the time": sometimes,
        "the input": wrongly(lambda text, _: text),
        "nothing": wrongly(lambda _text, _: ""),
        "the first fifth of an answer": wrongly(
            lambda text, _: (full := answers[text][library])[: len(full) // 5]
        ),
    }


def _market(
    seed: int, answers: Answers, cheapest: Behaviour, rivals: tuple[str, ...], tasks: int
) -> CheckedMarket:
    inputs = list(answers)
    job = Job(lambda random: {"text": random.choice(inputs)}, {"answer": {"type": "string"}})
    sellers = [seller("cheapest", CHEAP, cheapest)]
    sellers += [seller(name, USUAL, _library(answers, name)) for name in rivals]
    market = CheckedMarket(seed, job, sellers, customers=(1, 10)[seed % 2])
    market.run(tasks)
    return market


def honest_table(job: str, answers: Answers, seed: int) -> None:
    """Each library is the cheapest, beside each two of the others."""
    libraries = list(next(iter(answers.values())))
    heading(f"{job}: the cheapest", "It serves", "Found wrong", "More calls", "Quarantined")
    for name in libraries:
        pairs = combinations([other for other in libraries if other != name], 2)
        markets = [
            _market(seed + n, answers, _library(answers, name), pair, _HONEST_TASKS)
            for pair in pairs
            for n in range(2)
        ]
        counts = [market.accuracy.counts(market.sellers[0].offer) for market in markets]
        calls = (each.calls - 1 for market in markets for each in market.deliveries[_TASKS:])
        out = [name if who == "cheapest" else who for m in markets for who in m.quarantined]
        row(
            name,
            f"{fmean(market.served()['cheapest'] for market in markets) / _HONEST_TASKS:.0%}",
            f"{sum(wrong for _, wrong in counts) / sum(checked for checked, _ in counts):.1%}",
            f"{fmean(calls):.1%}",
            f"{len(out)} of {3 * len(markets)} {', '.join(sorted(set(out)))}".strip(),
        )


def cheats_table(job: str, answers: Answers, seed: int) -> None:
    """The cheat is the cheapest, beside each two of the libraries."""
    libraries = list(next(iter(answers.values())))
    heading(f"{job}: the cheapest returns", "Wrong", "Worst", "Out after", "Rivals quarantined")
    for name, cheat in _cheats(answers, libraries[0]).items():
        markets = [
            _market(seed + n, answers, cheat, pair, _TASKS)
            for n, pair in enumerate(combinations(libraries, 2))
        ]
        shares = [wrong_share(market.deliveries) for market in markets]
        out = median(market.quarantined.get("cheapest", inf) for market in markets)
        others = sum(who != "cheapest" for market in markets for who in market.quarantined)
        row(name, f"{fmean(shares):.1%}", f"{max(shares):.1%}", tasks_cell(out), str(others))


def read_jobs(path: Path, *, tuning: bool) -> dict[str, Answers]:
    pages = [json.loads(line) for line in path.read_text().splitlines()][not tuning :: 2]
    return {
        "Extracting": {page["html"]: page["extracts"] for page in pages},
        "Summarising": {page["text"]: page["summaries"] for page in pages if page["summaries"]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    for job, answers in read_jobs(options.answers, tuning=options.tuning).items():
        print(f"\n{job}: {len(answers)} pages")
        for table in (honest_table, cheats_table):
            table(job, answers, 0 if options.tuning else 1_000)


if __name__ == "__main__":
    main()
