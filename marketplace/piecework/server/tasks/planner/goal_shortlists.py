"""The few capabilities that a model may build a goal's workflow from."""

from collections.abc import Collection, Iterable, Mapping

from piecework.server.market.contracts import Contract
from piecework.server.market.search.entries import Entry
from piecework.server.market.search.leads import Leads
from piecework_routing.offers import Offer

#: How many are taken for each reason. Those that connect are sought in several rounds.
MATCHES = 12
_TAKERS = 6
_CONNECTING = 4
_ROUNDS = 2

#: By capability id, the offer whose description stands for it.
Shortlist = dict[str, Offer]


def shortlist_for(
    leads: Leads, pinned: list[Offer], have: Collection[str], contracts: Mapping[str, Contract]
) -> Shortlist:
    """What matches the goal, what takes the input, and what leads from the one to the other."""
    chosen = {offer.capability.id: offer for offer in pinned[:MATCHES]}
    _extend(chosen, leads.matches(MATCHES))
    sought = list(chosen)
    _extend(chosen, leads.takers(have, _TAKERS, chosen))
    for _ in range(_ROUNDS):
        before = len(chosen)
        _connect(chosen, leads, [contracts[id] for id in sought], have)
        sought = list(chosen)[before:]
    return chosen


def _connect(
    chosen: Shortlist, leads: Leads, sought: list[Contract], have: Collection[str]
) -> None:
    missing = {field for contract in sought for field in contract.inputs if field not in have}
    facts = {fact for contract in sought for fact in contract.requires}
    reached = {*have, *(field for offer in chosen.values() for field in offer.capability.outputs)}
    _extend(chosen, leads.bridges(reached, missing, _CONNECTING, chosen))
    _extend(chosen, leads.givers(missing - reached, _CONNECTING, chosen))
    _extend(chosen, leads.causes(facts, _CONNECTING, chosen))


def _extend(chosen: Shortlist, entries: Iterable[Entry]) -> None:
    for entry in entries:
        chosen.setdefault(entry.offer.capability.id, entry.offer)
