"""The line in which everything scarce is waited for."""

import asyncio
from collections import Counter
from random import Random

import pytest

from piecework.server.fair_queue import FairSemaphore
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited, TryLater


async def queued(line, party, amount=1):
    joining = asyncio.create_task(line.join(party, amount))
    await asyncio.sleep(0)
    return joining


async def test_one_party_gets_half_and_a_newcomer_need_not_wait():
    line = FairSemaphore(8, "things")

    assert sum(line.take("flood") is not None for _ in range(20)) == 4
    assert sum(line.take("second") is not None for _ in range(20)) == 2
    assert line.take("third")


async def test_parties_take_turns_however_long_their_queues():
    line, served = FairSemaphore(1, "things"), []

    async def visit(party):
        with await line.join(party):
            served.append(party)
            await asyncio.sleep(0)

    await asyncio.gather(*map(visit, "aaaaaabbc"))
    assert "".join(served) == "aabcabaaa"


async def test_a_full_queue_refuses_its_own_party_and_a_long_wait_ends(monkeypatch):
    monkeypatch.setattr(limits, "TURN_SECONDS", 0.05)
    line = FairSemaphore(1, "things", most_waiting=4)
    line.take("holder")
    flood = [await queued(line, "flood") for _ in range(2)]

    with pytest.raises(RateLimited, match="You have too many things"):
        await line.join("flood")
    with pytest.raises(TryLater, match="The marketplace has too many things"):
        await line.join("quiet")
    assert isinstance((await asyncio.gather(*flood, return_exceptions=True))[0], RateLimited)


async def test_one_that_gives_up_lets_by_those_who_only_waited_for_it():
    line = FairSemaphore(10, "things")
    line.take("holder", 6)
    large, small = await queued(line, "a", 5), await queued(line, "a", 1)

    large.cancel()

    assert (await asyncio.wait_for(small, 10)).amount == 1


@pytest.mark.parametrize("seed", range(5))
async def test_no_place_is_lost_or_given_twice_whoever_gives_up(seed):
    random, line, held = Random(seed), FairSemaphore(20, "things"), Counter()

    async def visit(party, amount):
        with await line.wait(party, amount):
            held[party] += amount
            try:
                assert held.total() <= 20
                await asyncio.sleep(0)
            finally:
                held[party] -= amount

    visits = []
    for _ in range(400):
        visits.append(asyncio.create_task(visit(random.randrange(4), random.randint(1, 9))))
        if random.random() < 0.3:
            random.choice(visits[-20:]).cancel()
        if random.random() < 0.2:
            await asyncio.sleep(0)
    async with asyncio.timeout(30):
        await asyncio.wait(visits)

    assert not any(each.exception() for each in visits if not each.cancelled())
    assert line.take("anyone", 20)
