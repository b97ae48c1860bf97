"""Notices by mail."""

import asyncio
import email
import email.policy

from tests.harness import ok
from tests.harness.clocks import SkippingClock
from tests.harness.endpoints import failure
from tests.harness.markets import manifest
from tests.harness.waiting import eventually


class Postbox:
    """An SMTP server on loopback, which can turn its callers away."""

    def __init__(self):
        self.letters, self.refusals, self.is_open = [], 0, False

    async def take(self, incoming, outgoing):
        self.refusals += not self.is_open
        outgoing.write(b"220 ready\r\n" if self.is_open else b"421 later\r\n")
        while (line := (await incoming.readline()).upper()) and not line.startswith(b"QUIT"):
            if line.startswith(b"DATA"):
                outgoing.write(b"354 go on\r\n")
                sent = await incoming.readuntil(b"\r\n.\r\n")
                self.letters.append(email.message_from_bytes(sent, policy=email.policy.default))
            outgoing.write(b"250 ok\r\n")
        outgoing.write(b"221 bye\r\n")
        outgoing.close()


async def test_each_notice_is_mailed_once_across_an_outage_and_a_restart(
    deployment, sql, no_automatic_examples
):
    postbox, clock = Postbox(), SkippingClock()
    async with await asyncio.start_server(postbox.take, "127.0.0.1") as smtp:
        settings = {
            "smtp_url": f"smtp://127.0.0.1:{smtp.sockets[0].getsockname()[1]}",
            "public_url": "http://market.example",
            "mail_from": "desk@market.example",
        }
        market = await deployment.start(clock, **settings)
        operator, acme, alice = (
            market.operator,
            await market.account("acme"),
            await market.account("alice", "10"),
        )
        await sql.execute(
            "INSERT INTO logins (member_id, email, email_confirmed) "
            "SELECT id, name || '@example.com', true FROM accounts WHERE NOT operator"
        )
        agent = await acme.sell(ok(word_count=3), price="1")
        await acme.send("/v1/agents", manifest(name="absent", runtime={"kind": "nats"}))
        await alice.request("PATCH", "/v1/account", json={"low_balance": "9.90"})
        task, _ = [await alice.task(agent="acme/agent") for _ in range(2)]
        await market.inner.alerts.run_once()
        contest = await alice.send(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong"})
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
        await eventually(lambda: postbox.refusals)
        await market.stop()

        postbox.is_open, clock.seconds = True, clock.seconds + 3_600
        servers = [await deployment.start(clock, **settings) for _ in range(2)]
        await asyncio.gather(*(each.inner.mail.send_due() for each in servers))
        await eventually(lambda: sql.fetchval("SELECT count(*) = 0 FROM mails"))

    told = {letter["Subject"]: letter for letter in postbox.letters}
    assert len(told) == len(postbox.letters)
    assert {subject: letter["To"].partition("@")[0] for subject, letter in told.items()} == {
        "Your balance is low": "alice",
        "Your dispute was accepted": "alice",
        "acme/absent is down": "acme",
        "acme/agent is down": "acme",
        "You have been paid 0.85 USD": "acme",
    }
    for words in ("1.00 USD is back", "So it was", f"http://market.example/tasks/{task['id']}"):
        assert words in told["Your dispute was accepted"].get_content()
