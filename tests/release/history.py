"""Two months of a small marketplace, in which every kind of record is made."""

import json
from datetime import UTC, datetime, timedelta

from piecework import Agent, Context
from tests.harness import capability, failure, ok
from tests.harness.browsers import link_for, reading
from tests.harness.files import upload
from tests.harness.imports import INTEGER, SECRET_KEY, TEXT, api, described, imported
from tests.harness.memory import Rememberer
from tests.harness.payouts import onboard
from tests.harness.stripe.paying import top_up
from tests.harness.webhooks import listen

BEGINNING = datetime(2099, 9, 10, 9, tzinfo=UTC)
SETTINGS = {"secret_key": SECRET_KEY, "price_notice_days": 60, "payout_schedule": "monthly"}
PASSWORD = "a password for a test"
CREDENTIAL = "an-upstream-credential-for-a-test"
REASON = {"reason": "For a test"}
ONCE = {"headers": {"Idempotency-Key": "once"}}


def patient_agent(is_free):
    """It leaves tasks unfinished: one awaits a reply, and one works until `is_free` is set."""
    agent = Agent("patient", version="1.0.0", description="Takes its time.")

    @agent.capability("text.ask", outputs=["reply"], price="0.01")
    async def ask(text: str, ctx: Context):
        """Asks twice, and says both answers."""
        return {"reply": f"{ctx.ask('First?').message} {ctx.ask('Second?').message}"}

    @agent.capability("text.ponder", outputs=["word_count"], price="0.01", timeout_seconds=600)
    async def ponder(text: str):
        """Counts words, in the end."""
        await is_free.wait()
        return {"word_count": len(text.split())}

    return agent


class History:
    def __init__(self, market, clock, stripe):
        self.market, self.clock, self.stripe = market, clock, stripe
        self.operator, self.inner = market.operator, market.inner

    async def live(self):
        """All but the tasks that are to be left unfinished."""
        await self._open_accounts()
        await self._govern()
        await self._sell()
        await self._import()
        await self._pay_in()
        await self._subscribe()
        await self._buy()
        await self._go_wrong()
        await self._pass(days=32)
        await self._pay_out()
        await self.operator.send("/v1/statements/close")
        await self._enter_late()
        await self.inner.reconciler.run_due()
        await self._use_the_web_app()
        await self.alice.task(key="recent")
        await self.alice.send("/v1/quotes", {"want": ["word_count"], "input": {"text": "a b"}})
        await self._pass(days=0)

    async def leave_unfinished(self):
        offer = {"agent": "acme/patient", "name": "Patience", "price": "1", "included_calls": 1}
        await self.alice.send(
            "/v1/subscriptions", {"plan": (await self.acme.send("/v1/plans", offer))["id"]}
        )
        asking = await self.alice.task(capability="text.ask")
        path = f"/v1/tasks/{asking['id']}/reply"
        await self.alice.send(path, {"message": "One"}, headers={"Prefer": "wait=30"})
        working = await self.alice.task(capability="text.ponder", wait=1)
        return {"asking": asking["id"], "working": working["id"]}

    async def _pass(self, days):
        self.clock.set(self.clock.now() + timedelta(days=days))
        for chore in (self.inner.renewals, self.inner.price_rises, self.inner.alerts):
            await chore.run_once()
        await self.inner.retention.erase_old()
        await self.inner.attempt_sums.catch_up()
        await self.inner.reputation.share()
        await self.inner.statements.catch_up()

    async def _open_accounts(self):
        self.alice = await self.market.account("alice", credit="200")
        self.acme, self.rival = [await self.market.account(name) for name in ("acme", "rival")]
        await self.alice.request("PATCH", "/v1/account", json={"time_zone": "Asia/Tokyo"})
        await self.operator.request(
            "PUT", "/v1/accounts/rival/take-rate", json={"take_percent": "12.5"}
        )
        self.capped = await self.alice.new_key(budget={"amount": "50", "period": "total"})
        await self.alice.delete(f"/v1/keys/{(await self.alice.new_key()).key_id}")
        await listen(self.alice)
        await listen(self.acme)

    async def _govern(self):
        for name in ("shoe_size", "boot_size", "hat_colour", "glove_fit"):
            field = {"name": name, "description": f"A {name}.", "schema": {"type": "integer"}}
            await self.acme.send("/v1/fields", field)
        await self.operator.send("/v1/proposals/approve", {"names": ["shoe_size", "boot_size"]})
        await self.operator.send("/v1/fields/boot_size/deprecate", {"replaced_by": "shoe_size"})
        await self.operator.send("/v1/fields/hat_colour/reject", REASON)
        await self.operator.send("/v1/accounts/rival/suspend", REASON)
        await self.operator.send("/v1/accounts/rival/reinstate")

    async def _sell(self):
        metered = {"base": "0.10", "included_tool_calls": 1, "per_tool_call": "0.005"}
        await self.acme.sell(ok(tool_calls=4, word_count=3), price=metered)
        await self.acme.sell(ok(word_count=3), name="dear", id="text.weigh", price="40.01")
        await self.rival.sell(ok(word_count=3), name="dear", id="text.weigh", price="30")
        await self.rival.sell(ok(word_count="many"), name="wrong", id="text.misjudge")
        booking = {"id": "room.book", "effects": ["room_booked"], "undo": "room.release"}
        await self.rival.sell(failure(), capability("room.release"), name="room", **booking)
        self.rememberer = await Rememberer.sold_by(self.acme, name="chat")

    async def _import(self):
        known = api(("count", {"text": TEXT}, {"word_count": INTEGER}))
        await imported(self.acme, known, choices={"price": "0.02"}, credential=CREDENTIAL)
        novel = api(
            ("shelve", {"shelf_mark": described("Where a book stands.")}, {"text": TEXT}),
            title="Shelves",
        )
        await imported(self.acme, novel, choices={"price": "0.02"})

    async def _pay_in(self):
        cards, alice = self.stripe.cards, self.alice
        refunded, disputed = [await top_up(self.stripe, alice, "20", fee=88) for _ in range(2)]
        await self.operator.send(f"/v1/topups/{refunded['id']}/refunds", {"amount": "3"}, **ONCE)
        failing, dispute = cards.refund(refunded, 200), cards.dispute(disputed, 2_000, fee=1_500)
        await self.stripe.deliver(self.market)
        cards.end_refund(failing, "failed")
        cards.reinstate(dispute, fee=1_500)
        cards.close(dispute, "won")
        await self.stripe.deliver(self.market)
        await alice.send("/v1/topups", {"amount": "5"})

    async def _subscribe(self):
        offer = {"agent": "acme/agent", "name": "Monthly", "price": "3", "included_calls": 1}
        plan = await self.acme.send("/v1/plans", offer)
        await self.alice.send("/v1/subscriptions", {"plan": plan["id"]})
        await self.acme.send("/v1/agents/acme/agent/pause")
        for _ in range(18):
            self.clock.set(self.clock.now() + timedelta(minutes=4))
            await self.inner.renewals.run_once()
        await self.acme.send("/v1/agents/acme/agent/resume")

    async def _buy(self):
        alice, text = self.alice, {"input": {"text": "one two three"}, "agent": "acme/agent"}
        await alice.task(**text)
        await alice.send(f"/v1/tasks/{(await self.capped.task(**text))['id']}/rating", {"stars": 4})
        for agent in ("acme/dear", "rival/dear"):
            self.dear = await alice.task(capability="text.weigh", agent=agent)
        quote = await alice.send("/v1/quotes", {"want": ["word_count"], **text})
        await alice.task(quote=quote["id"])
        await self.acme.sell(ok(word_count=3), version="1.1.0", price="0.20")
        self.file = await upload(alice, b"A file of the customer's own.")

    async def _go_wrong(self):
        alice, path = self.alice, f"/v1/tasks/{self.dear['id']}"
        await self.operator.send(f"{path}/refunds", {"amount": "1.50", **REASON}, **ONCE)
        await alice.send(f"{path}/contest", REASON)
        await alice.task(capability="text.misjudge")
        steps = [
            {"capability": "text.count_words", "agent": "acme/agent"},
            {"capability": "room.book"},
        ]
        await alice.task(workflow=steps, on_failure="rollback")

    async def _pay_out(self):
        self.stripe.available["usd"] = 1_000_000
        self.stripe.connect.set_status((await onboard(self.acme))["stripe_account"], "active")
        await self.stripe.deliver(self.market)
        await self.inner.payouts.runs.run_on_schedule()
        by_hand = {"amount": "12", "reference": "Bank transfer 1"}
        payout = await self.operator.send("/v1/accounts/rival/payouts", by_hand, **ONCE)
        await self.operator.send(f"/v1/payouts/{payout['id']}/returns", REASON, **ONCE)

    async def _enter_late(self):
        """As by a process whose clock was behind: the entry's month has closed already."""
        now = self.clock.now()
        self.clock.set(BEGINNING + timedelta(days=5))
        await self.operator.send("/v1/accounts/alice/credits", {"amount": "1", **REASON})
        self.clock.set(now)

    async def _use_the_web_app(self):
        await self.rememberer.remember(self.alice, "Prefers green.", conversation="shopping")
        await self.alice.read("/v1/search", params={"q": "count the words of a text"})
        await link_for(self.rival)
        async with reading(self.market) as bob:
            await bob.open("/sign-in")
            await bob.submit("/sign-in", name="bob", password="not yet a password")
            await bob.open("/sign-up")
            await bob.submit("/sign-up", name="bob", password=PASSWORD)
            await bob.open("/sell/import")
            document = json.dumps(api(("count", {"text": TEXT}, {"word_count": INTEGER})))
            await bob.submit("/sell/import", files={"file": ("api.json", document)}, price="0.01")
