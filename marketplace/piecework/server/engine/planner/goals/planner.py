"""The goal planner: turns a goal in plain language into a draft.

It asks a language model if one is configured, and otherwise matches keywords.
"""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from math import ceil

from msgspec.structs import replace

from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.contracts import Contract
from piecework.server.catalog.scope import CatalogScope
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.planner.drafts import Draft, Proposal
from piecework.server.engine.planner.goals.keywords import KeywordPlanner, best_matches
from piecework.server.engine.planner.goals.llm import (
    LlmPlanner,
    Shortlist,
    opening_messages,
    shortlist_for,
)
from piecework.server.engine.planner.planner import Buyer, Planner
from piecework.server.engine.planner.selection import checked_field
from piecework.server.llm import Models
from piecework.server.memory.notes import Notes
from piecework.server.search.daily_quota import DailyQuota
from piecework.server.search.query import CatalogSearch
from piecework.server.settings import Settings
from piecework.server.tasks.state import Fields, PlannedStep
from piecework_adapters.llm.interfaces import ChatModel, ModelUnavailable
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_schemas import limits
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
    search: CatalogSearch
    models: Models
    notes: Notes
    planner: Planner

    async def plan(self, buyer: Buyer, request: TaskRequest, goal: str) -> Draft:
        request = replace(request, input=await self._checked_input(buyer, request))
        for name in request.checks:
            # Checked now, because later an unknown field would look like the model's mistake.
            checked_field(name, self.dictionary)
        if self.models.chat:
            draft = await self._by_model(self.models.chat, buyer, request, goal)
        else:
            draft = await self._by_words(buyer, request, goal)
        self._require_input_used(request, draft)
        draft.proposal.wanted = _wanted_fields(draft.proposal, self._contracts(buyer, request))
        return draft

    async def _checked_input(self, buyer: Buyer, request: TaskRequest) -> Fields:
        """The values of sellers' own fields are checked later, with the steps that take them."""
        index = self.planner.context(buyer, request).scope.index
        own = {
            name: value
            for name, value in request.input.items()
            if value is not None and not self.dictionary.find(name) and index.consumers(name)
        }
        shared = {name: value for name, value in request.input.items() if name not in own}
        return await self.dictionary.checked_input(shared, buyer.id) | own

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
        constraints = _search_constraints(buyer, request)
        candidates = await self.search.candidates_for(goal, constraints, by_meaning=False)
        matches = best_matches(candidates, self._pinned(buyer, request), goal, request.input)
        if not matches:
            raise NoPlan(_NO_MATCH)
        contracts = self._contracts(buyer, request)
        return await KeywordPlanner(self.planner, contracts, buyer, request).plan(matches)

    async def _by_model(
        self, model: ChatModel, buyer: Buyer, request: TaskRequest, goal: str
    ) -> Draft:
        shortlist = await self._shortlist(buyer, request, goal)
        allowance = await self._spend_allowance(buyer.id)
        earlier = await self.notes.like_goals(buyer.id, goal, _LIKE_GOALS, buyer.app_id)
        contracts = self._contracts(buyer, request)
        llm_planner = LlmPlanner(
            model=model,
            planner=self.planner,
            dictionary=self.dictionary,
            buyer=buyer,
            request=request,
            shortlist=shortlist,
            messages=opening_messages(request, shortlist, earlier, contracts, self.dictionary),
        )
        return await self._ask_model(llm_planner, allowance)

    async def _shortlist(self, buyer: Buyer, request: TaskRequest, goal: str) -> Shortlist:
        constraints = _search_constraints(buyer, request)
        candidates = await self.search.candidates_for(goal, constraints, by_meaning=True)
        pinned, contracts = self._pinned(buyer, request), self._contracts(buyer, request)
        if not (shortlist := shortlist_for(candidates, pinned, request.input, contracts)):
            raise NoPlan(_NO_MATCH)
        return shortlist

    async def _ask_model(self, llm_planner: LlmPlanner, allowance: DailyQuota) -> Draft:
        """An outage does not use up the daily quota.

        A time-out does, as the provider may bill it.
        """
        times_out_at = self.clock.monotonic() + self.settings.model_seconds
        try:
            return await llm_planner.plan()
        except ModelUnavailable as fault:
            log.warning("A goal was not planned. %s", fault)
        if not llm_planner.has_answered and self.clock.monotonic() < times_out_at:
            async with self.database.connection() as connection:
                await allowance.give_back(connection)
        raise TryLater(
            "The model that plans goals is not answering. Try again shortly, "
            "or give want or workflow instead.",
            _OUTAGE_RETRY_SECONDS,
        )

    async def _spend_allowance(self, account_id: str) -> DailyQuota:
        now, most = self.clock.now(), self.settings.daily_goals
        allowance = DailyQuota("goal", account_id, now.date(), most)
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
        """A customer who names a listing can use it, even if no search would find it."""
        if not request.agent:
            return []
        version = CatalogScope(self.catalog, buyer.id, ()).named(request.agent)
        return [offer for id, offer in version.offers.items() if id in version.contracts]

    def _contracts(self, buyer: Buyer, request: TaskRequest) -> Mapping[str, Contract]:
        return self.planner.context(buyer, request).scope.contracts()


def _search_constraints(buyer: Buyer, request: TaskRequest) -> RoutingConstraints:
    return RoutingConstraints(customer_id=buyer.id, allow=request.allow, deny=request.deny)


def _wanted_fields(proposal: Proposal, contracts: Mapping[str, Contract]) -> tuple[str, ...]:
    """The fields that meet the goal by any route, which allows replanning.

    These are the outputs of the last steps. There are none if the goal also depends on the route.
    """
    steps = [(step, contracts[step.capability]) for step in proposal.steps]
    if any(each.effects or each.has_own_fields or not _goes_by_names(step) for step, each in steps):
        return ()
    passed = [s for step in proposal.steps for s in step.sources.values() if s.step != INPUT]
    feeding = {source.step for source in passed}
    final = [name for step, terms in steps if step.name not in feeding for name in terms.outputs]
    origins = Counter(name for _, terms in steps for name in terms.outputs + terms.optional_outputs)
    origins.update(proposal.request.input.keys())
    # A field with two origins is being revised by a step, which another route could skip.
    if any(origins[name] > 1 for name in [*final, *(source.field or "" for source in passed)]):
        return ()
    return tuple(final) if len(final) <= limits.WANTED_FIELDS else ()


def _goes_by_names(step: PlannedStep) -> bool:
    """A derived route has no fan-out, condition, written value or renamed field."""
    is_plain = not (step.for_each or step.when)
    return is_plain and all(source.field == name for name, source in step.sources.items())
