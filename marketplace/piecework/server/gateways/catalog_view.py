"""The catalog as the gateways show it to one caller."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from piecework.rules.tolerance import relaxed
from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Catalog, no_such_listing
from piecework.server.catalog.contracts import tool_name
from piecework.server.catalog.scope import CatalogScope
from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.search.query import CatalogSearch
from piecework_adapters.gateways.backend import FieldSet, ListingOfferings, Offering
from piecework_routing.ranking.explanations import scores
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.catalog import ContractTerms, SearchHit, SearchQuery
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.fields import Field
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.tasks import Question, Task

T = TypeVar("T")


class CallerCatalog:
    def __init__(
        self,
        cache: ReplicatedCache,
        catalog: Catalog,
        dictionary: Dictionary,
        search: CatalogSearch,
        profiles: Profiles,
        caller: Caller | None,
    ) -> None:
        self._cache = cache
        self._catalog = catalog
        self._dictionary = dictionary
        self._search = search
        self._profiles = profiles
        self._caller = caller
        self._account_id = caller.account_id if caller else None

    async def page(self, cursor: str | None, limit: int, agent: str | None) -> Page[Offering]:
        await self._cache.refresh()
        ids = _fitting(self._version(agent)) if agent else self._routable_ids()
        return by_name(ids, str, PageRequest(cursor, limit), partial(self._offering, agent=agent))

    async def offering(self, id: str, agent: str | None) -> Offering:
        return await self._with_refresh(lambda: self._offering(id, agent))

    async def tool(self, name: str, agent: str | None) -> Offering:
        return await self._with_refresh(
            lambda: self._offering(self._scope(agent).id_of_tool(name), agent)
        )

    async def listing(self, name: str) -> ListingOfferings:
        version = await self._with_refresh(lambda: self._version(name))
        return ListingOfferings(
            name=name,
            title=version.listing.presentation.title,
            icon_path=version.listing.presentation.icon_url,
            version=version.manifest.version,
            description=version.manifest.description,
            offerings=tuple(self._own(version, id) for id in _fitting(version) or version.offers),
        )

    async def search(self, query: SearchQuery, cursor: str | None, limit: int) -> Page[SearchHit]:
        return await self._search.search(query, PageRequest(cursor, limit), self._account_id)

    def asked(self, task: Task, questions: Iterable[Question]) -> FieldSet:
        names = (name for each in questions for name in each.fields)
        asking = (step for step in task.steps if step.status == "input_required")
        return FieldSet(_found(names, self._catalog.fields_of(asking)))

    def fields_named(self, names: Iterable[str]) -> tuple[Field, ...]:
        return _found(names, self._dictionary)

    def inputs_of(self, hit: SearchHit) -> tuple[Field, ...]:
        fields = self._catalog.fields_in([(hit.listing, hit.capability)])
        return _found(hit.inputs + hit.optional_inputs, fields)

    async def _with_refresh(self, find: Callable[[], T]) -> T:
        try:
            return find()
        except NotFound:
            # It may have been published through another process a moment ago.
            await self._cache.refresh()
            return find()

    def _version(self, name: str) -> Version:
        if not (version := self._catalog.named(name)).is_readable_by(self._caller):
            raise no_such_listing(name)
        return version

    def _scope(self, agent: str | None = None) -> CatalogScope:
        return CatalogScope(self._catalog, self._account_id or "", [(agent, None)] if agent else ())

    def _routable_ids(self) -> Iterator[str]:
        """Clients' models see a seller's descriptions only once the seller is admitted."""
        scope = self._scope()
        for id in scope.open.capability_ids():
            offers, name = scope.open.offers(id), tool_name(id)
            is_shadowed = len(self._catalog.ids_by_tool[name]) > 1 and scope.id_of_tool(name) != id
            if not is_shadowed and any(
                each.admitted or each.seller_id == self._account_id for each in offers
            ):
                yield id

    def _offering(self, id: str, agent: str | None) -> Offering:
        if agent:
            if id in (version := self._version(agent)).offers:
                return self._own(version, id)
        else:
            scope = self._scope()
            offering = scope.private_listings(id) or self._catalog.offering(id)
            if rivals := [each for each in offering if self._is_rival(each, id)]:
                first = min(rivals, key=_seniority)
                described = self._described(first, id, scope.contracts()[id])
                if not rivals[1:]:
                    return _titled(described, first)
                most = Money(max(each.offers[id].ceiling for each in rivals))
                return replace(described, ceiling=most, has_rivals=True)
        raise NotFound(f"{agent or 'The marketplace'} offers no capability {quoted(id)}.")

    def _is_rival(self, version: Version, id: str) -> bool:
        listing = version.listing
        is_known = listing.seller_id == self._account_id or listing.admitted
        return is_known and version.is_offered_to(self._account_id) and id not in version.misfits

    def _own(self, version: Version, id: str) -> Offering:
        return _titled(self._described(version, id, version.offers[id].capability), version)

    def _described(self, version: Version, id: str, terms: ContractTerms | Capability) -> Offering:
        """The required fields come from `terms`, which every agent that may be chosen satisfies."""
        capability = version.offers[id].capability
        fields = self._dictionary.for_capability(capability)
        if capability.fields:
            terms = capability
        outputs = _field_set(terms.outputs, capability.all_outputs + terms.optional_outputs, fields)
        return Offering(
            capability=capability,
            listing=version.listing.name,
            ceiling=Money(version.offers[id].ceiling),
            published_at=version.published_at,
            standing=scores(version.offers[id], self._profiles).standing,
            inputs=_field_set(terms.inputs, capability.all_inputs + terms.optional_inputs, fields),
            outputs=_relaxed(outputs) if version.imported_by else outputs,
        )


def _field_set(required: tuple[str, ...], others: tuple[str, ...], fields: Dictionary) -> FieldSet:
    optional = (name for name in dict.fromkeys(others) if name not in required)
    return FieldSet(_found(required, fields), _found(optional, fields))


def _relaxed(outputs: FieldSet) -> FieldSet:
    """An MCP client checks a result against its schema, after it has paid for it."""

    def as_verified(field: Field) -> Field:
        return replace(field, schema=relaxed(field.schema, is_own=field.status == "own"))

    required, optional = outputs.required, outputs.optional
    return FieldSet(tuple(map(as_verified, required)), tuple(map(as_verified, optional)))


def _found(names: Iterable[str], fields: Dictionary) -> tuple[Field, ...]:
    return tuple(entry.field for entry in map(fields.find, names) if entry)


def _fitting(version: Version) -> list[str]:
    return [id for id in version.offers if id in version.contracts]


def _titled(offering: Offering, version: Version) -> Offering:
    return replace(offering, title=version.listing.presentation.title)


def _seniority(version: Version) -> tuple[bool, str]:
    """The oldest listing describes a capability, so that no newcomer can reword it."""
    return version.listing.is_stopped or version.is_quarantined, version.listing.id
