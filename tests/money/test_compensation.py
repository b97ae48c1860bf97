"""Credit for a step that failed, and its cap."""

import asyncio

from tests.harness import capability, failure, never, ok


def credited(task):
    return task["charge"]["compensation"]


async def test_compensation_never_passes_a_third_of_the_cut(deployment, market, seller, customer):
    other = await deployment.start()
    await seller.sell(ok(word_count=3), price="0.50")
    for number in range(4):
        await seller.sell(failure(), name=f"broken{number}", id=f"text.fail{number}")
    assert credited(await customer.task(capability="text.fail0")) == "0.000000"

    await customer.task()
    failed = await asyncio.gather(
        *(
            customer.at(process).task(capability=f"text.fail{number}")
            for number, process in enumerate([market, other, market, other])
        )
    )

    assert sorted(map(credited, failed)) == ["0.000000", "0.005000", "0.010000", "0.010000"]
    assert [await customer.wait_for(task) for task in failed] == failed
    assert (await customer.balance())["available"] == "0.525000"
    assert (await market.audit())["platform"] == "0.050000"
    assert (await seller.balance())["earnings"] == "0.425000"


async def test_only_an_agents_fault_is_compensated(market, seller, rival):
    customer = await market.account("alice", "20")
    await seller.sell(ok(word_count=3), price="10")
    await customer.task()
    slow = {"base": "0.10", "included_seconds": 0, "per_second": "0.01"}
    too_few = {"checks": {"word_count": {"min": 9}}}
    cases = [
        ("0.010000", seller, ok(word_count="three"), {}, {}),
        ("0.010000", seller, never, {"timeout_seconds": 0.1}, {}),
        ("0.000000", seller, failure("invalid_input"), {}, {}),
        ("0.000000", seller, failure("needs_human"), {}, {}),
        ("0.000000", seller, ok(word_count=3), {"accepts_checks": True}, too_few),
        ("0.000000", seller, never, {"price": slow}, {"max_price": "0.11"}),
        ("0.000000", seller, never, {}, {"deadline_seconds": 0.2}),
        ("0.000000", customer, failure(), {}, {}),
    ]

    async def outcome(number, party, answer, offer, request):
        await party.sell(answer, name=f"case{number}", id=f"text.case{number}", **offer)
        task = await customer.task(capability=f"text.case{number}", **request)
        return task["status"], credited(task)

    found = await asyncio.gather(*(outcome(n, *case[1:]) for n, case in enumerate(cases)))
    assert found == [("failed", case[0]) for case in cases]

    await seller.sell(failure(), name="first", id="text.saved", price="0.01")
    await rival.sell(ok(word_count=3), id="text.saved", price="0.20")
    saved = await customer.task(capability="text.saved", prefer="cost", trials=False)
    assert (len(saved["steps"][0]["attempts"]), credited(saved)) == (2, "0.000000")


async def test_a_workflows_own_cut_pays_for_its_failed_step(seller, customer):
    second = capability("text.fail", inputs=["word_count"], outputs=["summary"], price="0.20")
    await seller.sell(
        lambda call: failure() if call["capability"] == "text.fail" else ok(word_count=3),
        second,
        price="0.60",
    )
    steps = [{"capability": "text.count_words"}, {"capability": "text.fail"}]

    task = await customer.task(workflow=steps)

    assert task["charge"] == {"total": "0.600000", "compensation": "0.020000"}
    assert [step["compensation"] for step in task["steps"]] == [None, "0.020000"]
