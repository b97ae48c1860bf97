"""What merging one field into another means for the listings and contracts that use them."""

from collections.abc import Iterable

from piecework.server.market.catalog import Catalog
from piecework.server.market.contracts import Contract
from piecework.server.market.editions import Edition
from piecework.server.market.mirror import Change
from piecework.server.market.versions import Version
from piecework_schemas.errors import Conflict


def require_harmless(edition: Edition, catalog: Catalog) -> None:
    for version in sorted(_versions(edition, catalog), key=lambda each: each.listing.name):
        for id, offer in version.offers.items():
            user = f'"{id}" of {version.listing.name}'
            _require_apart(offer.capability.all_fields, user, edition)
    for id, contract in _contracts(edition, catalog):
        _require_apart(contract.fields, f'The contract of "{id}"', edition)


async def rebuild_users(change: Change, edition: Edition, catalog: Catalog) -> None:
    """A listing that did not fit a contract may fit it now, without using the field itself."""
    ids = {id for id, _ in _contracts(edition, catalog)}
    versions = _versions(edition, catalog).union(*(catalog.offering(id) for id in ids))
    await change.touch("contract", *ids)
    await change.touch("listing", *(version.listing.id for version in versions))


def _versions(edition: Edition, catalog: Catalog) -> set[Version]:
    return {version for name in edition.changed("deprecated") for version in catalog.using(name)}


def _contracts(edition: Edition, catalog: Catalog) -> list[tuple[str, Contract]]:
    if not (gone := set(edition.changed("deprecated"))):
        return []
    return [(id, each) for id, each in catalog.all_contracts() if gone.intersection(each.fields)]


def _require_apart(names: Iterable[str], user: str, edition: Edition) -> None:
    seen: dict[str | None, str] = {}
    for name in names:
        if (other := seen.setdefault(edition.meaning(name), name)) != name:
            raise Conflict(
                f'{user} uses both "{other}" and "{name}", and would break if they were one '
                "field. It must give up one of them first."
            )
