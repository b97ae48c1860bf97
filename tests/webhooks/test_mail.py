"""Notices by mail."""

import asyncio

from tests.harness import ok
from tests.harness.clocks import SkippingClock
from tests.harness.endpoints import failure
from tests.harness.mail import mail_server
from tests.harness.markets import manifest
from tests.harness.waiting import eventually


async def test_each_notice_is_mailed_once_across_an_outage_and_a_restart(
    deployment, sql, no_automatic_examples
):
    clock = SkippingClock()
    async with mail_server() as mailbox:
        mailbox.is_open, settings = False, mailbox.settings
        market = await deployment.start(clock, **settings)
        operator, acme, alice = (
            market.operator,
            await market.account("acme"),
            await market.account("alice", "10"),
        )
        await sql.execute(
            "INSERT INTO logins (member_id, email, email_confirmed) "
            "SELECT id, name || '@example.com', true FROM accounts"
        )
        agent = await acme.sell(ok(word_count=3), price="1")
        await acme.send("/v1/agents", manifest(name="absent", runtime={"kind": "nats"}))
        await alice.request("PATCH", "/v1/account", json={"low_balance": "9.90"})
        task, second = [await alice.task(agent="acme/agent") for _ in range(2)]
        await market.inner.alerts.run_once()
        contest = await alice.send(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong"})
        another = await alice.send(f"/v1/tasks/{second['id']}/contest", {"reason": "Wrong too"})
        await operator.send(f"/v1/contests/{another['id']}/reject", {"reason": "It was right"})
        await operator.send(f"/v1/contests/{contest['id']}/uphold", {"reason": "So it was"})
        agent.answer = failure()
        for number in range(5):
            await alice.order(agent="acme/agent", input={"text": f"Try {number}"})
        for seconds in (0, 301, 301):
            clock.seconds += seconds
            await market.inner.outages.run_once()
        await operator.request(
            "PATCH", "/v1/settings", json={"payout_wait_days": 0, "reason": "At once"}
        )
        paid = {"amount": "0.85", "reference": "Bank 1"}
        await operator.send("/v1/accounts/acme/payouts", paid, headers={"Idempotency-Key": "1"})
        await operator.send("/v1/agents/acme/agent/quarantine", {"reason": "It miscounts"})
        await acme.send("/v1/agents/acme/agent/quarantine/appeal", {"message": "It does not"})
        await eventually(lambda: mailbox.refusals)
        await market.stop()

        mailbox.is_open, clock.seconds = True, clock.seconds + 3_600
        servers = [await deployment.start(clock, **settings) for _ in range(2)]
        await asyncio.gather(*(each.inner.mail.send_due() for each in servers))
        await eventually(lambda: sql.fetchval("SELECT count(*) = 0 FROM mails"))

    told = {letter["Subject"]: letter for letter in mailbox.letters}
    assert len(told) == len(mailbox.letters)
    assert {subject: letter["To"].partition("@")[0] for subject, letter in told.items()} == {
        "Your balance is low": "alice",
        "A dispute awaits your decision": "operator",
        "Your dispute was accepted": "alice",
        "Your dispute was rejected": "alice",
        "acme/agent is in quarantine": "acme",
        "acme/agent appeals against its quarantine": "operator",
        "acme/absent is down": "acme",
        "acme/agent is down": "acme",
        "You have been paid 0.85 USD": "acme",
    }
    for words in ("1.00 USD is back", "So it was", f"http://market.example/tasks/{task['id']}"):
        assert words in told["Your dispute was accepted"].get_content()
