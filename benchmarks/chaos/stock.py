"""The accounts, listings and subscriptions that a run begins with.

A server whose clock is a month behind sets them up and then stops. So the subscriptions fall due
during the run, by the real clock of the real servers.
"""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp

from benchmarks.chaos import rogue
from benchmarks.chaos.agents import honest_agents
from benchmarks.chaos.clients import Client
from benchmarks.chaos.observations import Observations, Subscription
from benchmarks.chaos.scheduler import create_schedules
from benchmarks.chaos.tariff import BASES, LABEL_BUDGET, PLAN, ROGUE, STEADY
from piecework.server.clock import Clock
from piecework.server.embedded.daemon import LOOPBACK
from piecework.server.main import listen, serving, url_of
from piecework.server.settings import Settings
from piecework_schemas import wire
from piecework_schemas.money import Money

RICH = tuple(f"rich-{number}" for number in range(4))
POOR = tuple(f"poor-{number}" for number in range(2))
SUBSCRIBERS = tuple(f"subscriber-{number}" for number in range(20))
#: One for each server. Accounts take turns, so these wait behind no backlog of other orders.
TIMERS = tuple(f"timer-{number}" for number in range(3))
LABELLER, BATCHER, SCHEDULER = "labeller", "batcher", "scheduler"
#: It can pay for its first month, and not for the second.
_LAPSING = "lapsing"
_SCHEDULES = 10
_PLENTY = 100_000_000_000
_CREDITS = {
    **dict.fromkeys((*RICH, *SUBSCRIBERS, *TIMERS, LABELLER, BATCHER, SCHEDULER), _PLENTY),
    **dict.fromkeys(POOR, 1),
    _LAPSING: 2 * PLAN.price - 1,
}
_RENEWED_AHEAD = timedelta(minutes=5)


def guests_of(tasks: int) -> list[str]:
    """Customers of free calls, enough that some still have theirs late in the run."""
    return [f"guest-{number}" for number in range(2 + tasks // 1000)]


class _LastMonth(Clock):
    """What is bought now is to be renewed in `seconds`."""

    seconds = 0.0

    def now(self) -> datetime:
        end = datetime.now(UTC) + _RENEWED_AHEAD + timedelta(seconds=self.seconds)
        year, month = divmod(end.year * 12 + end.month - 2, 12)
        return end.replace(year, month + 1, min(end.day, monthrange(year, month + 1)[1]))


class Stock:
    def __init__(
        self, pool: aiohttp.ClientSession, observations: Observations, guests: list[str]
    ) -> None:
        #: By account name.
        self.keys: dict[str, str] = {}
        self._credits = _CREDITS | dict.fromkeys(guests, _PLENTY)
        self._pool = pool
        self._observations = observations
        self._clock = _LastMonth()
        self._url = ""

    async def create(self, settings: Settings, renewal_seconds: float) -> None:
        """The renewals fall due one after another, over `renewal_seconds` from now."""
        with listen(LOOPBACK, 0) as listener:
            self._url = url_of(listener)
            async with serving(settings, listener, self._clock):
                await self._open_accounts(Client(self._pool, self._url, settings.operator_key))
                plan_id = await self._publish(Path(settings.home))
                await create_schedules(self._client(SCHEDULER), self._observations, _SCHEDULES)
                for number, name in enumerate((_LAPSING, *SUBSCRIBERS)):
                    self._clock.seconds = renewal_seconds * number / len(SUBSCRIBERS)
                    await self._subscribe(name, plan_id)

    async def _open_accounts(self, operator: Client) -> None:
        for name in (*BASES, *self._credits):
            account = await operator.post("/v1/accounts", {"name": name})
            self.keys[name], self._observations.account_ids[name] = (
                account["api_key"],
                account["id"],
            )
        for name, amount in self._credits.items():
            credit = {"amount": str(Money(amount)), "reason": "For the run"}
            await operator.post(f"/v1/accounts/{name}/credits", credit)
        self._observations.credits = self._credits
        budget = {"key": "team", "amount": str(Money(LABEL_BUDGET)), "period": "total"}
        await self._client(LABELLER).put("/v1/budgets", budget)

    async def _publish(self, home: Path) -> str:
        """Returns the id of the plan."""
        for seller, agent in honest_agents(home):
            await self._client(seller).post("/v1/agents", wire.to_plain(agent.manifest()))
        await self._client(ROGUE).post("/v1/agents", rogue.MANIFEST)
        plan = {
            "agent": f"{STEADY}/agent",
            "name": "Monthly",
            "price": str(Money(PLAN.price)),
            "included_calls": PLAN.included_calls,
        }
        return str((await self._client(STEADY).post("/v1/plans", plan))["id"])

    async def _subscribe(self, name: str, plan_id: str) -> None:
        bought = await self._client(name).post("/v1/subscriptions", {"plan": plan_id})
        due_at = datetime.fromisoformat(bought["renews_at"]) - _RENEWED_AHEAD
        subscription = Subscription(bought["id"], name, due_at, can_pay=name != _LAPSING)
        self._observations.subscriptions.append(subscription)

    def _client(self, name: str) -> Client:
        return Client(self._pool, self._url, self.keys[name])
