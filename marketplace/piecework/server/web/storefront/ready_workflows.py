"""Ready-made workflows, derived from what is on sale now.

Each begins with an example that has passed the marketplace's own run, and goes on through the
capabilities that take what the earlier steps give. No step has effects.
"""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice
from typing import Any

from msgspec import Struct

from piecework.server.catalog.versions import Version
from piecework.server.engine.planner.workflows import free_name
from piecework.server.marketplace import Marketplace
from piecework.server.web.storefront.snippets import FILE_ID, sellers_input
from piecework_routing.offers import Offer
from piecework_routing.ranking.results import Capacity
from piecework_schemas import wire
from piecework_schemas.errors import NotFound
from piecework_schemas.fields import CATCH_ALLS
from piecework_schemas.workflows import WorkflowStep

#: These bound the work of a page, however large the catalog is.
_LISTINGS = 100
_STARTS = 100
_CONSUMERS = 20
_REACHED = 8
#: The price limit leaves room for a fallback that costs up to this many times the cheapest.
_FALLBACK_FACTOR = 10


class ReadyWorkflow(Struct, frozen=True):
    #: The capability ids, each after those that it takes from.
    ids: tuple[str, ...]
    input: dict[str, Any]


class ReadyStep(Struct, frozen=True):
    id: str
    #: The offers that could take it within the price limit, the lowest ceiling first.
    offers: list[Offer]

    @property
    def least(self) -> int:
        return min(offer.capability.price.base for offer in self.offers)

    @property
    def most(self) -> int:
        return self.offers[-1].ceiling


class ReadyWorkflows:
    """It keeps what it has looked up, so make one a request."""

    def __init__(self, market: Marketplace) -> None:
        self._market = market
        self._catalog = market.catalog
        self._offers: dict[str, list[Offer]] = {}
        self._consumers: dict[str, list[str]] = {}

    def all(self) -> list[ReadyWorkflow]:
        """The longest first, without those that are only a part of another."""
        tested = (each for each in self._catalog.all() if each.example_results)
        oldest = nsmallest(_LISTINGS, filter(self._is_on_sale, tested), key=_age)
        starts: dict[str, Version] = {}
        for version in oldest:
            for id in version.example_results:
                starts.setdefault(id, version)
        found = [each for id in islice(starts, _STARTS) for each in self._starting_with(id)]
        whole: list[ReadyWorkflow] = []
        for each in sorted(found, key=lambda each: -len(each.ids)):
            if not any(set(each.ids).issubset(longer.ids) for longer in whole):
                whole.append(each)
        return whole

    def between(self, first: str, last: str) -> ReadyWorkflow:
        for each in self._starting_with(first):
            if each.ids[-1] == last:
                return each
        raise NotFound("This workflow is not on sale now. One of its agents may be offline.")

    def steps_of(self, workflow: ReadyWorkflow) -> list[ReadyStep]:
        return [ReadyStep(id, _affordable(self._usable(id))) for id in workflow.ids]

    def as_ordered(self, workflow: ReadyWorkflow) -> list[WorkflowStep]:
        """A step gets an earlier one's optional fields only if it depends on it."""
        used: set[str] = set()
        names = {id: free_name(id, used) for id in workflow.ids}
        contracts, steps = self._catalog.contracts, []
        for position, id in enumerate(workflow.ids):
            taken = {*contracts[id].inputs, *contracts[id].optional_inputs}
            feeding = (
                e for e in workflow.ids[:position] if taken.intersection(contracts[e].outputs)
            )
            steps.append(WorkflowStep(id, depends_on=tuple(names[each] for each in feeding)))
        return steps

    def _is_on_sale(self, version: Version) -> bool:
        return version.is_open_to_all and not version.listing.is_stopped

    def _starting_with(self, first: str) -> Iterator[ReadyWorkflow]:
        if (input := self._passed_input(first)) is None:
            return
        needs = self._reach(first, set(input))
        feeding = {earlier for id, steps in needs.items() for earlier in steps - {id}}
        for last, steps in needs.items():
            if last != first and last not in feeding:
                yield ReadyWorkflow(tuple(id for id in needs if id in steps), input)

    def _passed_input(self, id: str) -> dict[str, Any] | None:
        """From the oldest listing whose examples have passed."""
        versions = (self._catalog.current(offer.version_id) for offer in self._usable(id))
        passed = (each for each in versions if each and each.example_results.get(id, "") is None)
        if not (version := min(passed, key=_age, default=None)):
            return None
        input = sellers_input(version.offers[id].capability, self._market.dictionary)
        if input is None or FILE_ID.encode() in wire.encode(input):
            return None
        contract = self._catalog.contracts[id]
        taken = (*contract.inputs, *contract.optional_inputs)
        input = {name: value for name, value in input.items() if name in taken}
        return input if input.keys() >= set(contract.inputs) else None

    def _reach(self, first: str, given: set[str]) -> dict[str, set[str]]:
        """The capabilities that can run from `first` on, in order, each with all that it needs."""
        contracts, needs, order = self._catalog.contracts, {first: {first}}, [first]
        producers = dict.fromkeys(set(contracts[first].outputs) - given - CATCH_ALLS, first)
        made = given | set(contracts[first].outputs + contracts[first].optional_outputs)
        for earlier in order:
            for id in self._following(earlier):
                taken, contract = set(contracts[id].inputs), contracts[id]
                gives = set(contract.outputs + contract.optional_outputs)
                is_fed = taken & producers.keys() and taken <= given | producers.keys()
                if is_fed and made.isdisjoint(gives) and len(order) < _REACHED:
                    needs[id] = {id}.union(*(needs[producers[name]] for name in taken - given))
                    producers |= dict.fromkeys(set(contract.outputs) - CATCH_ALLS, id)
                    made |= gives
                    order.append(id)
        return needs

    def _following(self, id: str) -> list[str]:
        """Those that need one of its outputs, apart from a checker that it has already."""
        if id not in self._consumers:
            index, outputs = self._catalog.index, self._catalog.contracts[id].outputs
            links = (link for name in outputs for link in index.links_needing(name))
            ids = {link.offer.capability.id for link in islice(links, _CONSUMERS**2)}
            if checker := self._usable(id)[0].capability.checker:
                ids.discard(checker.capability)
            self._consumers[id] = list(islice(filter(self._usable, sorted(ids)), _CONSUMERS))
        return self._consumers[id]

    def _usable(self, id: str) -> list[Offer]:
        if id not in self._offers:
            contract = self._catalog.contracts.get(id)
            is_plain = contract and not (
                contract.effects or contract.requires or contract.has_own_fields
            )
            offers = filter(self._can_work, self._catalog.index.offers(id) if is_plain else ())
            self._offers[id] = sorted(offers, key=lambda offer: (offer.ceiling, offer.listing))
        return self._offers[id]

    def _can_work(self, offer: Offer) -> bool:
        is_barred = offer.quarantined or offer.fails_examples or offer.capability.effects
        is_running = self._market.availability.of(offer) is not Capacity.ABSENT
        return offer.admitted and not is_barred and is_running


def _affordable(offers: list[Offer]) -> list[Offer]:
    return [offer for offer in offers if offer.ceiling <= _FALLBACK_FACTOR * offers[0].ceiling]


def _age(version: Version) -> str:
    return version.listing.id
