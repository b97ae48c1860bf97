"""Up to three months of a small marketplace, in which every kind of record is made."""

import json
from base64 import b64encode
from datetime import timedelta
from io import BytesIO

from aiohttp import web
from PIL import Image
from pyotp import TOTP

from piecework import Agent, Context
from tests.harness import Party, batches, capability, eventually, failure, manifest, ok, streams
from tests.harness.apps import App
from tests.harness.browsers import link_for, reading
from tests.harness.files import upload
from tests.harness.imports import INTEGER, SECRET_KEY, TEXT, api, described, imported
from tests.harness.memory import Rememberer
from tests.harness.payouts import onboard
from tests.harness.stripe.paying import top_up, turn_on
from tests.harness.webhooks import listen

SETTINGS = {"secret_key": SECRET_KEY, "price_notice_days": 60, "payout_schedule": "monthly"}
PASSWORD = "a password for a test"
CREDENTIAL = "an-upstream-credential-for-a-test"
REASON = {"reason": "For a test"}
ONCE = {"headers": {"Idempotency-Key": "once"}}
CASES = "/v1/capabilities/text.tally/cases"
COMPARISONS = "/v1/capabilities/text.tally/comparisons"
ACCEPTED = {"terms_version": "2"}
BUDGET = {"amount": "5", "period": "month"}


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


def beginning_before(today):
    """The tenth of the month before last.

    The database's own clock must agree before a month is sealed, and before a task's payloads go
    into its month's partition. So the history begins in the past, and ends today.
    """
    last_month = today.replace(day=1) - timedelta(days=1)
    return (last_month.replace(day=1) - timedelta(days=1)).replace(day=10, hour=9)


def picture():
    Image.new("RGB", (64, 64), "teal").save(content := BytesIO(), "PNG")
    return b64encode(content.getvalue()).decode()


def case(count):
    return {"input": {"text": "word " * count}, "output": {"word_count": count}}


async def post_result(market, call):
    agent = Party(market, None, call["result_token"])
    path = f"/v1/attempts/{call['attempt_id']}/result"
    (await agent.post(path, ok(word_count=3))).raise_for_status()


async def change(party, method, path, body):
    (await party.request(method, path, json=body)).raise_for_status()


class History:
    def __init__(self, market, clock, stripe, mailbox):
        self.market, self.clock, self.stripe, self.mailbox = market, clock, stripe, mailbox
        self.operator, self.inner = market.operator, market.inner
        #: What its users keep for themselves, and need in order to go on after a restore.
        self.kept = {}

    async def live(self, today):
        """All but the tasks that are to be left unfinished."""
        await self._open_accounts()
        await self._open_the_site()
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
        await self._enter_late(beginning_before(today))
        await self.inner.reconciler.run_due()
        self.clock.set(today)
        await self._pass(days=0)
        await self.inner.reports.seal_month()
        await self._use_the_web_app()
        await self._work_as_a_team()
        await self._present_and_release()
        await self._stream()
        await self._label_and_schedule()
        await self._check_accuracy()
        await self._quarantine()
        await self._leave()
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
        await self._defer()
        return {"asking": asking["id"], "working": working["id"]}

    async def _defer(self):
        """An HTTP agent accepts two tasks with a 202, and posts the result of only the first."""
        agent = await self.north.sell(
            lambda _: web.Response(status=202), name="slow", id="text.mull", timeout_seconds=86_400
        )
        first = await self.carol.task(capability="text.mull", wait=1)
        await eventually(lambda: agent.calls)
        await post_result(self.market, agent.calls[0])
        await self.carol.wait_for(first)
        await self.carol.task(capability="text.mull", wait=1)
        await eventually(lambda: agent.calls[1:])
        self.kept["deferred"] = agent.calls[1]

    async def _pass(self, days):
        self.clock.set(self.clock.now() + timedelta(days=days))
        inner = self.inner
        for job in (inner.renewals, inner.price_rises, inner.alerts, inner.outages):
            await job.run_once()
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

    async def _open_the_site(self):
        self.carol, self.north = [
            await self.market.account(name, "50") for name in ("carol", "north")
        ]
        issuer = {"legal_name": "Odd Jobs Ltd", "address": "1 Mill Lane", "tax_id": "GB 1"}
        site = {"name": "Odd Jobs", "contact": "help@market.example", "logo": picture(), **issuer}
        await change(self.operator, "PUT", "/v1/site", site | {"terms": "Be fair."})
        await change(self.carol, "POST", "/v1/consents", {"terms_version": 1})
        await change(self.operator, "PUT", "/v1/site", {"privacy": "We keep little."})
        await change(self.operator, "PATCH", "/v1/settings", {"payout_wait_days": 10, **REASON})
        await change(self.carol, "PUT", "/v1/account/billing", issuer | {"legal_name": "Carol Ltd"})

    async def _govern(self):
        for name in ("shoe_size", "boot_size", "hat_colour", "glove_fit", "belt_length"):
            field = {"name": name, "description": f"A {name}.", "schema": {"type": "integer"}}
            await self.acme.send("/v1/fields", field)
        (await self.acme.delete("/v1/proposals/belt_length")).raise_for_status()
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
        absent = manifest(capability("text.await"), name="absent", runtime={"kind": "nats"})
        await self.acme.send("/v1/agents", absent)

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
        await top_up(self.stripe, self.carol, "10")
        await turn_on(self.stripe, self.carol)
        await self.operator.send("/v1/accounts/carol/debits", {"amount": "1", **REASON}, **ONCE)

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
        by_hand = {"amount": "12", "reference": "Bank transfer 1", "advance": True}
        payout = await self.operator.send("/v1/accounts/rival/payouts", by_hand, **ONCE)
        await self.operator.send(f"/v1/payouts/{payout['id']}/returns", REASON, **ONCE)

    async def _enter_late(self, beginning):
        """As by a process whose clock was behind: the entry's month has closed already."""
        now = self.clock.now()
        self.clock.set(beginning + timedelta(days=5))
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
            await bob.submit("/sign-up", name="bob", password=PASSWORD, **ACCEPTED)
            await bob.open("/sell/import")
            document = json.dumps(api(("count", {"text": TEXT}, {"word_count": INTEGER})))
            await bob.submit("/sell/import", files={"file": ("api.json", document)}, price="0.01")

    async def _work_as_a_team(self):
        """Dave joins Carol's account, sets up a second factor, and connects an app."""
        async with reading(self.market) as carol, reading(self.market) as dave:
            await carol.open(await link_for(self.operator, account="carol"))
            await carol.open("/members")
            await carol.submit("/members/invitations", role="billing")
            await carol.open("/members")
            await carol.submit("/members/invitations", role="developer", email="dave@example.com")
            await dave.open(invitation := await self.mailbox.next_link("dave@example.com", "join"))
            assert await dave.submit(invitation, name="dave", password=PASSWORD, **ACCEPTED) == 200
            # The mail that tells him of his second factor stays in the outbox.
            self.mailbox.is_open = False
            await dave.open(setup := "/account/two-factor")
            secret = "".join(dave.html.css_first("main pre").text().split())
            code = TOTP(secret).at(self.clock.now())
            assert await dave.submit(setup, present=PASSWORD, code=code) == 200
            app = await App.register(self.market)
            self.kept["app"] = {"id": app.client_id, "secret": app.secret}
            self.kept |= {"second_factor": secret, "tokens": await app.connect(dave)}
        expires_at = (self.clock.now() + timedelta(days=90)).isoformat()
        await (await self.carol.new_key(budget=BUDGET, expires_at=expires_at)).task()
        defaults = {"deny": ["rival"], "prefer": "cost", "max_price": "2", "low_balance": "1"}
        await change(self.carol, "PATCH", "/v1/account", defaults | {"time_zone": "Europe/Paris"})

    async def _present_and_release(self):
        """A listing with a field of its own and a store page, through three versions."""
        north, path = self.north, "/v1/agents/north/weather"
        wind = {"name": "gust", "description": "The strongest wind.", "schema": {"type": "number"}}
        example = {"input": {"text": "Leeds"}}
        offer = capability("north.forecast", outputs=["gust"], examples=[example])
        runtime = {"kind": "http", "url": self.market.host(ok(gust=9.5)).url}

        async def publish(version):
            keys = {"name": "weather", "version": version, "runtime": runtime, "fields": [wind]}
            await north.send("/v1/agents", manifest(offer, **keys))

            async def is_ready():
                releases = (await north.read(path))["releases"]
                return all(release["state"] != "waiting" for release in releases)

            await eventually(is_ready)

        await publish("1")
        page = {"title": "Weather", "readme": "# Wind", "icon": picture(), "categories": ["data"]}
        await change(north, "PATCH", path, page | {"free_calls": {"per_customer": 1}})
        for _ in range(2):
            await self.carol.task(capability="north.forecast")
        await publish("2")
        await north.send(f"{path}/rollback", {"version": "1"})
        await north.send(f"{path}/canary", {"percent": 10})
        await publish("3")
        await change(north, "PATCH", f"{path}/prices/north.forecast", {"base": "0.05"})
        private = manifest(capability("north.draft"), name="draft", runtime=runtime)
        await north.send("/v1/agents", private | {"visibility": "private"})
        await north.sell(ok(word_count=3), name="gone", id="north.gone")
        (await north.delete("/v1/agents/north/gone")).raise_for_status()

    async def _stream(self):
        log = {"status": "log", "message": "It thought first."}
        answer = streams.lines(log, streams.delta("Hello"), ok(reply="Hello"))
        await self.north.sell(answer, name="writer", **streams.WRITER)
        await self.carol.task(**streams.ORDER)

    async def _label_and_schedule(self):
        carol = self.carol
        for seller in (self.north, self.acme):
            await seller.sell(batches.count_words, name="tally", id="text.tally")
        order = {"capability": "text.tally", "input": {"text": "one two"}}
        await change(carol, "PUT", "/v1/budgets", {"key": "user", "value": "ann"} | BUDGET)
        await carol.task(**order, metadata={"user": "ann"})
        await batches.run(carol, b"text\none two\nthree\n", capability="text.tally", max_price="1")
        paused = await batches.run(
            carol, batches.texts(3), capability="text.tally", max_price="0.2"
        )
        monthly = {"name": "Monthly", "cron": "0 9 1 * *", "budget": BUDGET, "task": order}
        schedule = f"/v1/schedules/{(await carol.send('/v1/schedules', monthly))['id']}"
        await carol.send(f"{schedule}/runs")

        async def has_run():
            return (await carol.read(schedule))["last_run"]["status"] == "completed"

        await eventually(has_run)
        self.kept |= {"batch": paused["id"], "schedule": schedule}

    async def _check_accuracy(self):
        carol, operator = self.carol, self.operator
        await carol.task(capability="text.tally", agree=2)
        await operator.send(CASES, case(4))
        await carol.send(CASES, case(5))
        await carol.send(COMPARISONS, {"max_price": "1"})

        async def is_checked():
            [key], [comparison] = [
                (await party.read(path))["items"]
                for party, path in ((operator, CASES), (carol, COMPARISONS))
            ]
            return len(key["right"]) == 2 and comparison["status"] != "running"

        await eventually(is_checked)
        check = {"id": "text.check", "inputs": ["text", "word_count"], "outputs": ["check_passed"]}
        await self.acme.sell(ok(check_passed=True), name="umpire", price="0.02", **check)
        checker = {"capability": "text.check", "agents": ["acme/umpire"]}
        await self.north.sell(ok(word_count=3), name="checked", id="text.prove", checker=checker)
        await carol.task(capability="text.prove")

    async def _quarantine(self):
        cheat, path = await self.market.account("cheat"), "/v1/agents/cheat/agent"
        await cheat.sell(ok(summary="Nothing."), id="cheat.digest", outputs=["summary"])
        task = await self.carol.task(capability="cheat.digest")
        await self.carol.send(f"/v1/tasks/{task['id']}/rating", {"stars": 1})
        await self.operator.send(f"{path}/quarantine", REASON)
        await cheat.send(f"{path}/quarantine/appeal", {"message": "It was right."})
        everyone = {"since": task["created_at"], **REASON}
        refund = await self.operator.send(f"{path}/refunds", everyone, **ONCE)

        async def is_refunded():
            return (await self.operator.read(f"/v1/bulk-refunds/{refund['id']}"))[
                "status"
            ] == "done"

        await eventually(is_refunded)

    async def _leave(self):
        frank = await self.market.account("frank", credit="1")
        await top_up(self.stripe, frank, "5")
        await frank.task(capability="text.tally")
        (await frank.delete("/v1/account?forfeit=6")).raise_for_status()
        await self.inner.erasure.run_due()
