"""Capability ids: their public views, and the setting of their contracts."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import asdict
from sqlalchemy.dialects.postgresql import insert

from piecework.server.accounts import accounts, prefixes
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.catalog import checkers
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.contracts import Contract, tool_name, tool_name_clash
from piecework.server.catalog.scope import CatalogScope
from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.market import contracts, own_contracts
from piecework.server.dictionary.dictionary import Dictionary
from piecework_routing.accuracy.records import Accuracy
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits, wire
from piecework_schemas.catalog import CapabilityDetail, CapabilitySummary, ContractTerms, Rival
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, did_you_mean, quoted
from piecework_schemas.fields import OwnField
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.pages import Page


def page(catalog: Catalog, caller: Caller | None, window: PageRequest) -> Page[CapabilitySummary]:
    return by_name(_known_ids(catalog, caller), str, window, partial(_summary, catalog, caller))


def detail(
    catalog: Catalog, availability: Availability, accuracy: Accuracy, caller: Caller | None, id: str
) -> CapabilityDetail:
    if not _is_known(catalog, caller, id):
        hint = did_you_mean(id, _known_ids(catalog, caller))
        raise NotFound(f"There is no capability {quoted(id)}.{hint}")
    cheapest_first = sorted(
        _rivals(catalog, caller, id),
        key=lambda version: (version.offers[id].capability.price.base, version.listing.name),
    )
    shown = cheapest_first[: limits.PAGE_ITEMS]
    rivals = [_rival(version, id, availability, accuracy) for version in shown]
    return CapabilityDetail(**asdict(_summary(catalog, caller, id)), rivals=rivals)


async def set_contract(
    change: Change, catalog: Catalog, dictionary: Dictionary, id: str, terms: ContractTerms
) -> None:
    """Stores the operator's contract. Listings that no longer fit it get no new tasks for it."""
    contract = Contract(**asdict(terms), set_by_operator=True)
    _require_fields(contract, dictionary)
    if terms.checker:
        await checkers.require_valid_input(terms.checker, dictionary, OPERATOR.account_id)
    if clash := tool_name_clash([id], catalog.contracts):
        raise Conflict(clash)
    if unknown := await accounts.first_unknown(change.connection, terms.reserved_for or ()):
        raise InvalidRequest(f'reserved_for: there is no account "{unknown}".')
    stored = {"terms": wire.encode(contract)}
    row = insert(contracts).values(capability_id=id, **stored)
    await change.connection.execute(
        row.on_conflict_do_update(index_elements=["capability_id"], set_=stored)
    )
    await prefixes.note_use(change.connection, [id])
    await _touch(change, catalog, [id])


async def set_shared_contracts(
    change: Change, catalog: Catalog, offered: Sequence[Capability]
) -> None:
    """Sets the contracts that an admitted seller's public capabilities are the first to use."""
    new: dict[str, Capability] = {}
    for each in offered:
        name = tool_name(each.id)
        if not any(id in catalog.contracts for id in catalog.ids_by_tool.get(name, ())):
            new.setdefault(name, each)
    if rows := [
        {"capability_id": each.id, "terms": wire.encode(Contract.set_by(each))}
        for each in new.values()
    ]:
        await change.connection.execute(insert(contracts), rows)
        await _touch(change, catalog, [each.id for each in new.values()])


async def set_own_contracts(
    change: Change, catalog: Catalog, account_id: str, offered: Sequence[Capability], now: datetime
) -> None:
    """Sets the contracts of any other listing. They bind its own account alone."""
    if new := [each for each in offered if not catalog.own_contract(each.id, account_id)]:
        rows = [
            {
                "capability_id": each.id,
                "account_id": account_id,
                "terms": wire.encode(catalog.contracts.get(each.id) or Contract.set_by(each)),
                "since": now,
                "came_first": each.id not in catalog.contracts,
            }
            for each in new
        ]
        await change.connection.execute(insert(own_contracts), rows)
        await change.touch("contract", *(each.id for each in new))


async def admit(change: Change, catalog: Catalog, account_id: str) -> None:
    """A newly admitted seller's public listings set the contracts that nobody has set yet."""
    own = (each for each in catalog.all() if each.listing.seller_id == account_id)
    offered = [
        offer.capability
        for version in sorted(own, key=lambda each: each.listing.id)
        if version.manifest.visibility == "public"
        for id, offer in version.offers.items()
        if id not in version.misfits
    ]
    await set_shared_contracts(change, catalog, offered)


async def _touch(change: Change, catalog: Catalog, ids: Sequence[str]) -> None:
    await change.touch("contract", *ids)
    await change.touch("listing", *{each.listing.id for id in ids for each in catalog.offering(id)})


def _require_fields(contract: Contract, dictionary: Dictionary) -> None:
    for name in contract.fields:
        if not dictionary.find(name):
            raise InvalidRequest(dictionary.explain_unknown(name))
    own = contract.in_own_names(dictionary)
    for names in (own.inputs + own.optional_inputs, own.outputs + own.optional_outputs):
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InvalidRequest(f'The field "{twice}" is listed twice. Keep one.')


def _known_ids(catalog: Catalog, caller: Caller | None) -> Iterator[str]:
    ids = catalog.contracts.keys() | catalog.own_contracts.keys()
    return (id for id in ids if _is_known(catalog, caller, id))


def _is_known(catalog: Catalog, caller: Caller | None, id: str) -> bool:
    contract = catalog.contracts.get(id)
    return bool(contract and contract.set_by_operator) or any(_rivals(catalog, caller, id))


def _terms(
    catalog: Catalog, caller: Caller | None, id: str
) -> tuple[Contract, tuple[OwnField, ...]]:
    """Those that the caller's tasks are held to. The operator also sees ids it cannot buy."""
    scope = CatalogScope(catalog, caller.account_id if caller else "", ())
    if contract := scope.contract(id):
        return contract, scope.fields(id)
    if (contract := catalog.contracts.get(id)) and not contract.has_own_fields:
        return contract, ()
    oldest = min(_rivals(catalog, caller, id), key=lambda version: version.listing.id)
    capability = oldest.offers[id].capability
    return Contract.set_by(capability), capability.fields or ()


def _rivals(catalog: Catalog, caller: Caller | None, id: str) -> Iterator[Version]:
    for version in catalog.offering(id):
        if version.is_listed_for(caller) and id not in version.misfits:
            yield version


def _summary(catalog: Catalog, caller: Caller | None, id: str) -> CapabilitySummary:
    contract, fields = _terms(catalog, caller, id)
    terms = {key: getattr(contract, key) for key in ContractTerms.__struct_fields__}
    listings = sum(1 for _ in _rivals(catalog, caller, id))
    return CapabilitySummary(id, ContractTerms(**terms), contract.set_by_operator, listings, fields)


def _rival(version: Version, id: str, availability: Availability, accuracy: Accuracy) -> Rival:
    offer = version.offers[id]
    return Rival(
        agent=offer.listing,
        version=offer.version,
        description=offer.capability.description,
        base=offer.capability.price.base,
        ceiling=Money(offer.ceiling),
        available=availability.of_version(version) is not Capacity.ABSENT,
        standing=accuracy.standing(offer),
    )
