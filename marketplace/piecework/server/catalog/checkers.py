"""Who checks a listing's results: the checkers that it or its contract names, and who may act."""

from collections.abc import Collection

from msgspec import Struct

from piecework.rules import verdicts
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.dictionary.dictionary import Dictionary
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.results import Capacity
from piecework_routing.ranking.router import Router
from piecework_schemas.manifests import Capability, Checker


class NamedChecker(Struct, frozen=True):
    checker: Checker
    #: If the operator named it: the outputs of the contract, which are all that it is shown.
    contract_outputs: tuple[str, ...] | None = None


class CheckerNeed(Struct, frozen=True, kw_only=True):
    """What a checker must suit, for one attempt."""

    #: The customer's `allow` and `deny`.
    lists: RoutingConstraints
    #: The accounts that sell or buy the result.
    parties: Collection[str]
    #: The fields that it is sure to be shown.
    fields: Collection[str]
    max_fee: int


def named_for(version: Version, capability_id: str, catalog: Catalog) -> list[NamedChecker]:
    """The operator's comes first. It is not shown the results of a private listing."""
    named, contract = [], catalog.contracts.get(capability_id)
    if contract and contract.checker and version.manifest.visibility != "private":
        outputs = contract.outputs + contract.optional_outputs
        named.append(NamedChecker(contract.checker, outputs))
    own = version.offers[capability_id].capability.checker
    if own and own not in (each.checker for each in named):
        named.append(NamedChecker(own))
    return named


class CheckerChoice:
    def __init__(self, catalog: Catalog, availability: Availability, router: Router) -> None:
        self._catalog = catalog
        self._availability = availability
        self._router = router

    def among(
        self, checker: Checker, need: CheckerNeed, now: float
    ) -> tuple[list[Offer], list[str]]:
        """The offers that may check now, in the named order, and why each of the others may not."""
        offers, reasons = [], []
        for name in checker.agents:
            version = self._catalog.find(name)
            offer = version.offers.get(checker.capability) if version else None
            if not (version and offer) or version.manifest.visibility == "private":
                reasons.append(f'{name} does not offer "{checker.capability}"')
            elif reason := self._obstacle(offer, checker, need, now):
                reasons.append(f"{name} {reason}")
            else:
                offers.append(offer)
        return offers, reasons

    def _obstacle(
        self, offer: Offer, checker: Checker, need: CheckerNeed, now: float
    ) -> str | None:
        if offer.seller_id in need.parties:
            return "belongs to the seller or to the customer"
        if need.lists.list_exclusion(offer):
            return "is left out by allow or deny"
        if reason := verdicts.why_unfit(offer.capability, checker, need.fields, need.max_fee):
            return reason
        is_absent = self._availability.of(offer) is Capacity.ABSENT
        if is_absent or not self._router.usable(offer, need.lists, now):
            return "cannot take work now"
        return None


async def require_valid_input(checker: Checker, dictionary: Dictionary, account_id: str) -> None:
    await dictionary.check_values({"checker.input": checker.input}, "checker.input", account_id)
    verdicts.in_own_names(checker, dictionary)


def require_suitable(capability: Capability, account_name: str, catalog: Catalog) -> None:
    """Raises `ValueError` for a checker that could never act. One that is not listed yet may."""
    if not (checker := capability.checker):
        return
    for name in checker.agents:
        if name.partition("/")[0] == account_name:
            raise ValueError(f"checker: {name} is this account's own. Name another seller's")
        version = catalog.find(name)
        if version and version.is_listed and (offer := version.offers.get(checker.capability)):
            max_fee = verdicts.max_fee(capability, checkers=1)
            if reason := verdicts.why_unfit(
                offer.capability, checker, capability.all_fields, max_fee
            ):
                raise ValueError(f"checker: {name} {reason}")
