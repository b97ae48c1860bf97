"""Capability ids as the catalog shows them, and the operator's say over what each means."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import asdict
from sqlalchemy.dialects.postgresql import insert

from piecework.server.market import accounts
from piecework.server.market.availability import Availability
from piecework.server.market.callers import Caller
from piecework.server.market.catalog import Catalog
from piecework.server.market.contracts import Contract, tool_name_clash
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.mirror import Change
from piecework.server.market.versions import Version
from piecework.server.store.paging import Window, by_name
from piecework.server.store.tables.market import contracts
from piecework_routing.router import Capacity
from piecework_schemas import limits, wire
from piecework_schemas.capabilities import CapabilityDetail, CapabilitySummary, ContractTerms, Rival
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, did_you_mean, quoted
from piecework_schemas.money import Money
from piecework_schemas.pages import Page


def page(catalog: Catalog, caller: Caller | None, window: Window) -> Page[CapabilitySummary]:
    return by_name(_known_ids(catalog, caller), str, window, partial(_summary, catalog, caller))


def detail(
    catalog: Catalog, availability: Availability, caller: Caller | None, id: str
) -> CapabilityDetail:
    if not _is_known(catalog, caller, id):
        hint = did_you_mean(id, _known_ids(catalog, caller))
        raise NotFound(f"There is no capability {quoted(id)}.{hint}")
    cheapest_first = sorted(
        _rivals(catalog, caller, id),
        key=lambda version: (version.offers[id].capability.price.base, version.listing.name),
    )
    rivals = [_rival(version, id, availability) for version in cheapest_first[: limits.PAGE_ITEMS]]
    return CapabilityDetail(**asdict(_summary(catalog, caller, id)), rivals=rivals)


async def set_contract(
    change: Change, catalog: Catalog, dictionary: Dictionary, id: str, terms: ContractTerms
) -> None:
    """Listings that no longer fit stay published, and get no new tasks for this capability."""
    contract = Contract(**asdict(terms), set_by_operator=True)
    _require_fields(contract, dictionary)
    if clash := tool_name_clash([id], catalog.contracts):
        raise Conflict(clash)
    if unknown := await accounts.first_unknown(change.connection, terms.reserved_for or ()):
        raise InvalidRequest(f'reserved_for: there is no account "{unknown}".')
    stored = {"terms": wire.encode(contract)}
    row = insert(contracts).values(capability_id=id, **stored)
    await change.connection.execute(
        row.on_conflict_do_update(index_elements=["capability_id"], set_=stored)
    )
    await change.touch("contract", id)
    await change.touch("listing", *(version.listing.id for version in catalog.offering(id)))


def _require_fields(contract: Contract, dictionary: Dictionary) -> None:
    for name in contract.fields:
        if not dictionary.find(name):
            raise InvalidRequest(dictionary.explain_unknown(name))
    own = contract.in_own_names(dictionary)
    for names in (own.inputs + own.optional_inputs, own.outputs + own.optional_outputs):
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InvalidRequest(f'The field "{twice}" is listed twice. Keep one.')


def _known_ids(catalog: Catalog, caller: Caller | None) -> Iterator[str]:
    return (id for id in catalog.contracts if _is_known(catalog, caller, id))


def _is_known(catalog: Catalog, caller: Caller | None, id: str) -> bool:
    if not (contract := catalog.contracts.get(id)):
        return False
    return contract.set_by_operator or any(_rivals(catalog, caller, id))


def _rivals(catalog: Catalog, caller: Caller | None, id: str) -> Iterator[Version]:
    for version in catalog.offering(id):
        if version.is_listed_for(caller) and id not in version.misfits:
            yield version


def _summary(catalog: Catalog, caller: Caller | None, id: str) -> CapabilitySummary:
    terms = asdict(catalog.contracts[id])
    set_by_operator = terms.pop("set_by_operator")
    listings = sum(1 for _ in _rivals(catalog, caller, id))
    return CapabilitySummary(id, ContractTerms(**terms), set_by_operator, listings)


def _rival(version: Version, id: str, availability: Availability) -> Rival:
    offer = version.offers[id]
    return Rival(
        agent=offer.listing,
        version=offer.version,
        description=offer.capability.description,
        base=offer.capability.price.base,
        ceiling=Money(offer.ceiling),
        available=availability.of_version(version) is not Capacity.ABSENT,
    )
