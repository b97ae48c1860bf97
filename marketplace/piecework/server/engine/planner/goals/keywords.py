"""Plans a goal without a model: matches its keywords to a capability, and derives the inputs."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from piecework.server.catalog.contracts import Contract
from piecework.server.engine.planner.drafts import Draft
from piecework.server.engine.planner.goals.llm import MATCHES
from piecework.server.engine.planner.planner import Buyer, Planner, Progress
from piecework.server.search.ranking import Candidates
from piecework.server.search.text import query_terms, terms_in
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.errors import NoPlan
from piecework_schemas.manifests import Capability
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import WorkflowStep

#: A word in a capability's id or outputs is evidence enough. In its description it takes two.
_ENOUGH_EVIDENCE = 2
_TRIED_MATCHES = 5


def best_matches(
    candidates: Candidates, pinned: list[Offer], goal: str, have: Collection[str]
) -> list[str]:
    """Capability ids, best first.

    Words that name the input are ignored, as they are not the goal.
    """
    given = set(terms_in(" ".join(have)))
    asked = [term for term in query_terms(goal) if term not in given][: limits.QUERY_TERMS]
    offers = pinned or [entry.offer for entry in candidates.matches(MATCHES)]
    distinctive = {term for term in asked if not candidates.is_common(term)}
    evidence = {offer.capability.id: _evidence(offer.capability, distinctive) for offer in offers}
    least = max(min(_ENOUGH_EVIDENCE, len(asked)), max(evidence.values(), default=0) // 2 + 1)
    convincing = [id for id, amount in evidence.items() if amount >= least]
    return sorted(convincing, key=evidence.__getitem__, reverse=True)[:_TRIED_MATCHES]


def _evidence(capability: Capability, distinctive: set[str]) -> int:
    named = distinctive.intersection(terms_in(" ".join([capability.id, *capability.all_outputs])))
    described = terms_in(f"{capability.description} {capability.use_when or ''}")
    return _ENOUGH_EVIDENCE * len(named) + len(distinctive.intersection(described) - named)


class KeywordPlanner:
    def __init__(
        self,
        planner: Planner,
        contracts: Mapping[str, Contract],
        buyer: Buyer,
        request: TaskRequest,
    ) -> None:
        self._planner = planner
        self._contracts = contracts
        self._buyer = buyer
        self._request = request

    async def plan(self, matches: list[str]) -> Draft:
        """Plan the first of these capabilities that the input can feed."""
        for capability in matches:
            if steps := await self._steps_to(capability):
                return await self._planner.arrange(self._buyer, self._request, steps)
        if not (lacking := " and ".join(filter(None, self._lacks(matches[0])))):
            raise NoPlan(
                f'The goal matches "{matches[0]}", which would ignore the input. '
                "Leave the input out, or reword the goal."
            )
        raise NoPlan(
            f'The goal matches "{matches[0]}", which needs {lacking}. No step can supply that '
            "from this input. Add it to the request, or reword the goal."
        )

    async def _steps_to(self, capability: str) -> list[WorkflowStep]:
        contract = self._contracts[capability]
        if not set(contract.requires).issubset(self._request.facts):
            return []
        if not (missing := tuple(f for f in contract.inputs if f not in self._request.input)):
            material = self._planner.material_of(self._request)
            is_used = not material or material.intersection(
                contract.inputs + contract.optional_inputs
            )
            return [WorkflowStep(capability)] if is_used else []
        if not (feeding := await self._derive(missing, contract)):
            return []
        steps = [_as_written(feeding, place) for place in range(len(feeding.choices))]
        bind = {field: f"{_producer(feeding, field)}.{field}" for field in missing}
        return [*steps, WorkflowStep(capability, bind=bind)]

    async def _derive(self, fields: tuple[str, ...], fed: Contract) -> Draft | None:
        """A keyword match is too weak a reason to run extra steps that have effects."""
        request = replace(self._request, checks={})
        progress = Progress(next_inputs=frozenset(fed.inputs + fed.optional_inputs))
        try:
            draft = await self._planner.derive(self._buyer, request, fields, progress)
        except NoPlan:
            return None
        return None if any(each.effects for each in draft.first_choices()) else draft

    def _lacks(self, capability: str) -> tuple[str, str]:
        contract, request = self._contracts[capability], self._request
        fields = ", ".join(f'"{name}"' for name in contract.inputs if name not in request.input)
        facts = ", ".join(f'"{fact}"' for fact in contract.requires if fact not in request.facts)
        return fields and f"the input {fields}", facts and f"the fact {facts}"


def _as_written(draft: Draft, place: int) -> WorkflowStep:
    step = draft.choices[place].plan
    bind = {field: str(source) for field, source in step.sources.items()}
    return WorkflowStep(step.capability, id=step.name, bind=bind, depends_on=step.depends_on)


def _producer(draft: Draft, field: str) -> str:
    return next(
        choice.plan.name
        for choice in draft.choices
        if any(field in entry.offer.capability.outputs for entry in choice.ranked)
    )
