"""From a goal in plain language to a draft."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from math import ceil

from msgspec.structs import replace

from piecework.server.clock import Clock
from piecework.server.market.catalog import Catalog
from piecework.server.market.contracts import Contract
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.search.allowances import Allowance
from piecework.server.market.search.finder import Finder
from piecework.server.market.shelves import Shelf
from piecework.server.models import Models
from piecework.server.settings import Settings
from piecework.server.store.database import Database
from piecework.server.tasks.memory.notes import Notes
from piecework.server.tasks.planner.customer_checks import checked_field
from piecework.server.tasks.planner.drafts import Draft
from piecework.server.tasks.planner.goal_dialogue import Dialogue
from piecework.server.tasks.planner.goal_matching import Matcher, best_matches
from piecework.server.tasks.planner.goal_prompts import opening
from piecework.server.tasks.planner.goal_results import wanted_fields
from piecework.server.tasks.planner.goal_shortlists import Shortlist, shortlist_for
from piecework.server.tasks.planner.planner import Buyer, Planner
from piecework_adapters.models import ChatModel, ModelUnavailable
from piecework_routing.offers import Offer
from piecework_routing.wishes import Wishes
from piecework_schemas.errors import NoPlan, RateLimited, TryLater
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import INPUT

log = logging.getLogger(__name__)

_LIKE_GOALS = 3
_OUTAGE_RETRY_SECONDS = 10
_NO_MATCH = (
    "Nothing in the catalog matches this goal. Reword it, or see what is on offer at /v1/search."
)


@dataclass(frozen=True, kw_only=True)
class GoalPlanner:
    settings: Settings
    clock: Clock
    database: Database
    catalog: Catalog
    dictionary: Dictionary
    finder: Finder
    models: Models
    notes: Notes
    planner: Planner

    async def plan(self, buyer: Buyer, request: TaskRequest, goal: str) -> Draft:
        input = await self.dictionary.checked_input(request.input, buyer.id)
        request = replace(request, input=input)
        for name in request.checks:
            # Later, an unknown field would pass for a fault of the model's.
            checked_field(name, self.dictionary)
        if self.models.chat:
            draft = await self._by_model(self.models.chat, buyer, request, goal)
        else:
            draft = await self._by_words(buyer, request, goal)
        self._require_input_used(request, draft)
        draft.proposal.wanted = wanted_fields(draft.proposal, self._contracts(buyer, request))
        return draft

    def _require_input_used(self, request: TaskRequest, draft: Draft) -> None:
        """Values that were taken from the goal's own words count as input too."""
        material, used = self.planner.material_of(request), set()
        written = draft.proposal.request.input.keys() - request.input.keys()
        for step, capability in zip(draft.proposal.steps, draft.first_choices(), strict=True):
            taken = (step.sources.get(field) for field in capability.all_inputs)
            sources = filter(None, (*taken, step.for_each))
            used |= {source.field for source in sources if source.step == INPUT}
        if material and used.isdisjoint(material | written):
            raise NoPlan(
                "The steps that were found for this goal would ignore the input. "
                "Leave the input out, or reword the goal."
            )

    async def _by_words(self, buyer: Buyer, request: TaskRequest, goal: str) -> Draft:
        leads = await self.finder.leads(goal, _lists(buyer, request), by_meaning=False)
        if not (matches := best_matches(leads, self._pinned(buyer, request), goal, request.input)):
            raise NoPlan(_NO_MATCH)
        contracts = self._contracts(buyer, request)
        return await Matcher(self.planner, contracts, buyer, request).plan(matches)

    async def _by_model(
        self, model: ChatModel, buyer: Buyer, request: TaskRequest, goal: str
    ) -> Draft:
        shortlist = await self._shortlist(buyer, request, goal)
        allowance = await self._spend_allowance(buyer.id)
        earlier = await self.notes.like_goals(buyer.id, goal, _LIKE_GOALS)
        contracts = self._contracts(buyer, request)
        dialogue = Dialogue(
            model=model,
            planner=self.planner,
            dictionary=self.dictionary,
            buyer=buyer,
            request=request,
            shortlist=shortlist,
            messages=opening(request, shortlist, earlier, contracts, self.dictionary),
        )
        return await self._conclude(dialogue, allowance)

    async def _shortlist(self, buyer: Buyer, request: TaskRequest, goal: str) -> Shortlist:
        leads = await self.finder.leads(goal, _lists(buyer, request), by_meaning=True)
        pinned, contracts = self._pinned(buyer, request), self._contracts(buyer, request)
        if not (shortlist := shortlist_for(leads, pinned, request.input, contracts)):
            raise NoPlan(_NO_MATCH)
        return shortlist

    async def _conclude(self, dialogue: Dialogue, allowance: Allowance) -> Draft:
        """An outage does not use up the day's goals. A time-out does, as it may be billed."""
        times_out_at = self.clock.monotonic() + self.settings.model_seconds
        try:
            return await dialogue.plan()
        except ModelUnavailable as fault:
            log.warning("A goal was not planned. %s", fault)
        if not dialogue.has_answered and self.clock.monotonic() < times_out_at:
            async with self.database.connection() as connection:
                await allowance.give_back(connection)
        raise TryLater(
            "The model that plans goals is not answering. Try again shortly, "
            "or give want or workflow instead.",
            _OUTAGE_RETRY_SECONDS,
        )

    async def _spend_allowance(self, account_id: str) -> Allowance:
        now, most = self.clock.now(), self.settings.daily_goals
        allowance = Allowance("goal", account_id, now.date(), most)
        async with self.database.connection() as connection:
            if await allowance.spend(connection):
                return allowance
        tomorrow = datetime.combine(now.date() + timedelta(days=1), time(), UTC)
        raise RateLimited(
            f"An account may have {most:,} goals planned a day (UTC). "
            "Wait, or give want or workflow instead.",
            ceil((tomorrow - now).total_seconds()),
        )

    def _pinned(self, buyer: Buyer, request: TaskRequest) -> list[Offer]:
        """A customer who names a listing can use it, although no search may find it."""
        if not request.agent:
            return []
        version = Shelf(self.catalog, buyer.id, ()).named(request.agent)
        return [offer for id, offer in version.offers.items() if id in version.contracts]

    def _contracts(self, buyer: Buyer, request: TaskRequest) -> Mapping[str, Contract]:
        return self.planner.terms(buyer, request).shelf.contracts()


def _lists(buyer: Buyer, request: TaskRequest) -> Wishes:
    return Wishes(customer_id=buyer.id, allow=request.allow, deny=request.deny)
