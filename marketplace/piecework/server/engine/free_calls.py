"""Free calls: those that a listing offers each customer, and a seller's calls to their own listing.

They are waivers, so a hold reserves them and a charge uses them up, exactly once. Daily quotas
bound the tasks that are started on them, whether or not those succeed. They are looked for once a
task is planned, so they never move a ranking, and a listing without them costs no database read.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta

from msgspec import Struct
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.catalog import checkers
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.engine.planner import pricing
from piecework.server.engine.planner.drafts import Draft
from piecework.server.search.daily_quota import DailyQuota
from piecework_metering import ledger, waivers
from piecework_metering.waivers import Waiver
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.presentation import FreeCalls
from piecework_schemas.requests import TaskRequest

_OWN_CALLS = FreeCalls(limits.INCLUDED_CALLS, limits.OWN_CALLS_PER_DAY)
#: How long a process trusts that a daily quota is spent. A refused task may give some back.
_SPENT_FOR = timedelta(minutes=1)
_FOR_GOOD = timedelta(days=365)
_REMEMBERED = 100_000
#: How many listings with free calls are looked into for one step.
_LISTINGS_PER_STEP = 10


class _Grant(Struct, frozen=True):
    """What one listing offers one account."""

    account_id: str
    listing_id: str
    terms: FreeCalls
    is_own: bool

    @property
    def waiver_id(self) -> str:
        return waivers.free_id(self.listing_id, self.account_id)

    def quotas(self, day: date) -> list[DailyQuota]:
        if self.is_own:
            return [DailyQuota("own_calls", self.account_id, day, self.terms.per_day)]
        tries = limits.FREE_CALL_TRIES * self.terms.per_customer
        return [
            DailyQuota("free_call_tries", self.waiver_id, day, tries),
            DailyQuota("free_calls", self.listing_id, day, self.terms.per_day),
        ]


#: What a task has taken from the daily quotas.
Spent = list[tuple[DailyQuota, int]]


class FreeCallGrants:
    def __init__(self, database: Database, catalog: Catalog, clock: Clock) -> None:
        self._database = database
        self._catalog = catalog
        self._clock = clock
        #: Until when each is known to have no calls, so that paid calls need not ask again.
        self._empty_until: dict[_Grant, datetime] = {}

    async def left_for(self, account_id: str, offer: Offer) -> int:
        """How many free calls the account could start now, by the listing's own offer of them."""
        grant = self._grant(account_id, offer, with_own=False)
        return await self._left(grant) if grant else 0

    async def listings_for(self, account_id: str, request: TaskRequest) -> frozenset[str]:
        """The ids of the listings that could do a single call for nothing."""
        id, pinned = request.capability or "", self._catalog.find(request.agent or "")
        versions = [pinned] if pinned else self._catalog.offering(id)
        offers = [each.offers[id] for each in versions if id in each.offers]
        grants = list(self._grants(account_id, offers, with_own=True))[:_LISTINGS_PER_STEP]
        return frozenset([grant.listing_id for grant in grants if await self._left(grant)])

    async def apply(self, draft: Draft, account_id: str, *, cannot_pay: bool = False) -> bool:
        """Uses the free calls of each step's first choice, and says whether there were any.

        For a customer who cannot pay, it takes each step's best listing that is free or their own.
        """
        found: dict[str, Waiver] = {}
        for choice in draft.choices:
            first_id = choice.ranked[0].offer.listing_id
            if not (cannot_pay or self._grant_of(account_id, first_id, with_own=False)):
                continue
            ranked = choice.ranked if cannot_pay else choice.ranked[:1]
            unclaimed = [e.offer for e in ranked if e.offer.version_id not in choice.claims]
            grants = list(self._grants(account_id, unclaimed, with_own=cannot_pay))
            if grants and not any(waivers.is_free(c.waiver_id) for c in choice.claims.values()):
                await self._add_first(found, grants[:_LISTINGS_PER_STEP])
        if found:
            proposal = draft.proposal
            pricing.apply_waivers(draft.choices, found)
            proposal.ceiling = pricing.fix_candidates(draft.choices, proposal.request.max_price)
            draft.versions = self._catalog.all_callable(proposal.version_ids())
        return bool(found)

    def may_apply(self, draft: Draft, account_id: str) -> bool:
        offers = (entry.offer for choice in draft.choices for entry in choice.ranked)
        return any(self._grants(account_id, offers, with_own=True))

    async def spend(self, account_id: str, calls: Mapping[str, int]) -> Spent | None:
        """Counts a task's calls, by listing id, towards the daily quotas: all of them, or none."""
        now, spent = self._clock.now(), Spent()
        async with self._database.transaction() as connection:
            await ledger.lock_wallet(connection, account_id)
            for listing_id, count in sorted(calls.items()):
                if not (grant := self._grant_of(account_id, listing_id, with_own=True)):
                    await _give_back(connection, spent)
                    return None
                total = grant.terms.per_customer
                await waivers.grant_free(connection, account_id, listing_id, total, now)
                for quota in grant.quotas(now.date()):
                    if not await quota.spend(connection, count):
                        await _give_back(connection, spent)
                        return None
                    spent.append((quota, count))
        return spent

    async def give_back(self, spent: Spent) -> None:
        """For a task that was not opened after all."""
        async with self._database.connection() as connection:
            await _give_back(connection, spent)

    async def _add_first(self, found: dict[str, Waiver], grants: list[_Grant]) -> None:
        for grant in grants:
            if grant.listing_id in found:
                return
            version = self._catalog.of_listing(grant.listing_id)
            if version and (calls := await self._left(grant)):
                found[grant.listing_id] = Waiver(
                    id=grant.waiver_id,
                    listing_id=grant.listing_id,
                    calls=calls,
                    prices={},
                    free_for={id for id in version.offers if self.may_be_free(version, id)},
                )
                return

    def _grants(
        self, account_id: str, offers: Iterable[Offer], *, with_own: bool
    ) -> Iterator[_Grant]:
        return filter(None, (self._grant(account_id, each, with_own=with_own) for each in offers))

    def _grant(self, account_id: str, offer: Offer, *, with_own: bool) -> _Grant | None:
        if not (grant := self._grant_of(account_id, offer.listing_id, with_own=with_own)):
            return None
        now, version = self._clock.now(), self._catalog.callable(offer.version_id)
        is_empty = self._empty_until.get(grant, now) > now
        is_covered = version and self.may_be_free(version, offer.capability.id)
        return grant if is_covered and not is_empty else None

    def _grant_of(self, account_id: str, listing_id: str, *, with_own: bool) -> _Grant | None:
        if not (version := self._catalog.of_listing(listing_id)):
            return None
        if version.listing.seller_id == account_id:
            return _Grant(account_id, listing_id, _OWN_CALLS, is_own=True) if with_own else None
        terms = version.listing.presentation.free_calls
        return _Grant(account_id, listing_id, terms, is_own=False) if terms else None

    def may_be_free(self, version: Version, id: str) -> bool:
        """A checker is paid out of the customer's payment, so a checked call needs one."""
        return version.offers[id].ceiling > 0 and not checkers.named_for(version, id, self._catalog)

    async def _left(self, grant: _Grant) -> int:
        now = self._clock.now()
        async with self._database.connection() as connection:
            used, reserved = await waivers.used_and_reserved(connection, grant.waiver_id)
            today = min([await quota.left(connection) for quota in grant.quotas(now.date())])
        unused = grant.terms.per_customer - used
        if unused <= 0 or not today:
            if len(self._empty_until) >= _REMEMBERED:
                self._empty_until.clear()
            self._empty_until[grant] = now + (_SPENT_FOR if unused > 0 else _FOR_GOOD)
        return max(0, min(unused - reserved, today))


def free_calls_in(draft: Draft) -> dict[str, int]:
    """By listing id, the free calls that a draft's steps may use."""
    calls: dict[str, int] = {}
    for step in draft.proposal.steps:
        for version_id, claim in step.claims.items():
            if waivers.is_free(claim.waiver_id):
                listing_id = draft.versions[version_id].listing.id
                calls[listing_id] = calls.get(listing_id, 0) + claim.calls
    return calls


async def _give_back(connection: AsyncConnection, spent: Spent) -> None:
    for quota, count in spent:
        await quota.give_back(connection, count)
