"""The bit-sliced arithmetic and the postings, against plain lists; and the stemmer."""

from random import Random

import pytest

from piecework.server.search import bitmaps
from piecework.server.search.bitmaps import Postings, bitmap, slots_in
from piecework.server.search.text import query_terms


@pytest.mark.parametrize("seed", range(20))
def test_planes_agree_with_a_list(seed):
    random, column = Random(seed), bitmaps.Column(6)
    values = [0] * 200
    for _ in range(300):
        slot = random.randrange(200)
        column[slot] = values[slot] = random.randrange(64)
    sliced = column.slices()
    for _ in range(4):
        raised, amount = random.sample(range(200), 80), random.randrange(200)
        bitmaps.add(sliced, bitmap(raised), amount)
        values = [value + amount * (slot in raised) for slot, value in enumerate(values)]
    slots = random.sample(range(200), random.randint(1, 200))
    members, bound, count = bitmap(slots), random.randrange(1200), random.randint(1, 60)
    last = sorted((values[slot] for slot in slots), reverse=True)[:count][-1]

    assert bitmaps.numbers(sliced, members) == {slot: values[slot] for slot in slots}
    assert bitmaps.greatest(sliced, members) == max(values[slot] for slot in slots)
    assert bitmaps.below(sliced, members, bound) == bitmap([s for s in slots if values[s] < bound])
    assert bitmaps.highest(sliced, members, count) == bitmap(
        [s for s in slots if values[s] >= last]
    )


def test_postings_agree_with_a_set_as_they_grow_dense():
    random, postings, filed = Random(1), Postings(), set()
    for turn in range(3_000):
        slot = random.randrange(2_000)
        (postings.remove if slot in filed else postings.add)(slot, ["key"])
        filed ^= {slot}
        if not turn % 100:
            assert set(slots_in(postings["key"])) == filed
    assert len(filed) > 256


@pytest.mark.parametrize(
    "family",
    [
        "summary summaries summarize summarised summarizing summarization summarizer",
        "translate translates translated translating translation translator",
        "analyze analyse analyzed analyses analysis",
        "order orders ordered ordering",
        "plan plans planned planning planner",
        "address addresses",
        "box boxes",
        "API APIs",
        "SKU SKUs",
        "ID IDs",
        "status statuses",
        "use uses used using",
        "classify classifies classifier classifiers classification",
        "price prices pricing Ｐｒｉｃｅ",
        "copy copies copied",
    ],
)
def test_forms_of_a_word_are_one_term(family):
    assert len(query_terms(family)) == 1
