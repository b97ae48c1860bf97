"""A published version of a listing, ready to be routed to and called."""

from collections.abc import Collection, Container
from contextlib import suppress
from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import replace

from piecework.rules.dictionary import in_own_names, mapping_of
from piecework.server.accounts.callers import Caller
from piecework.server.catalog.contracts import Contract
from piecework.server.catalog.presentation import Presentation
from piecework.server.catalog.price_changes import before_rise, is_dearer
from piecework.server.catalog.quarantined import QuarantineScope
from piecework.server.catalog.set_prices import SetPrice, all_priced, priced
from piecework.server.dictionary.dictionary import Dictionary
from piecework_metering.rating import ceiling
from piecework_routing.offers import Offer
from piecework_schemas.manifests import Capability, Manifest, NatsRuntime
from piecework_schemas.mappings import Mapping
from piecework_schemas.prices import PriceRise
from piecework_schemas.releases import Release, VersionState, Withdrawal
from piecework_schemas.runtimes import ForeignRuntime

#: By capability id, why it failed its examples, or None if it passed them.
ExampleResults = dict[str, str | None]


class ListingRecord(Struct, frozen=True, kw_only=True):
    id: str
    #: ACCOUNT/NAME
    name: str
    seller_id: str
    admitted: bool
    paused: bool
    signing_secret: str
    #: The operator's reason, while the listing or its account is suspended.
    suspension: str | None = None
    #: The accounts that a private listing is shared with.
    guest_ids: frozenset[str] = frozenset()
    #: The operator's cut, where the seller has a rate of their own.
    take_basis_points: int | None = None
    #: The share of tasks that a new version takes until it is promoted.
    canary_percent: int | None = None
    #: By capability id, those that are still waiting out their notice.
    price_rises: dict[str, PriceRise] = {}
    #: Those of any of its account's listings.
    quarantines: tuple[QuarantineScope, ...] = ()
    presentation: Presentation = field(default_factory=Presentation)
    set_prices: dict[str, SetPrice] = {}
    #: A deleted listing is private and paused for good, and has been given another name.
    is_deleted: bool = False

    def is_quarantined_for(self, capability: Capability) -> bool:
        return any(each.covers(self.id, capability) for each in self.quarantines)

    @property
    def is_stopped(self) -> bool:
        return self.paused or self.suspension is not None


class ReleaseRecord(Struct, frozen=True):
    """What has become of a version since it was published."""

    live_at: datetime | None = None
    canary_at: datetime | None = None
    withdrawal: Withdrawal | None = None
    reason: str | None = None


class Version:
    record = ReleaseRecord()
    #: Only a serving version has these two: the one that is to follow it, and its fallback.
    upcoming: "Version | None" = None
    standby: "Version | None" = None

    def __init__(
        self,
        id: str,
        listing: ListingRecord,
        manifest: Manifest,
        published_at: datetime,
        dictionary: Dictionary,
        example_results: ExampleResults,
    ) -> None:
        self.id = id
        self.listing = listing
        self.manifest = manifest
        self.published_at = published_at
        self.example_results = example_results
        #: Kept so that each of its own fields is compiled only once.
        self.own_fields = [
            dictionary.for_capability(each) for each in manifest.capabilities if each.fields
        ]
        self.offers = {
            capability.id: self._offer(capability, dictionary)
            for capability in manifest.capabilities
        }
        #: The same, at the prices for a task that does not name this listing.
        self.unpinned_offers = self.offers
        for id, rise in listing.price_rises.items():
            if rise.unpinned_only and id in self.offers:
                self.unpinned_offers = self.unpinned_offers | {id: _held(self.offers[id], rise)}
        #: By capability id, why an offer gets no tasks that are not pinned to it.
        self.misfits: dict[str, str] = {}
        #: By capability id, the contract that an offer keeps. Without one it cannot be pinned.
        self.contracts: dict[str, Contract] = {}
        self._dictionary = dictionary
        self._mappings: dict[str, Mapping] = {}
        #: By number, those two and the listing's other versions that tasks have lately pinned.
        self.others: dict[str, Version] = {}

    @property
    def canary(self) -> "Version | None":
        return self.upcoming if self.upcoming and self.upcoming.record.canary_at else None

    @property
    def latest(self) -> "Version":
        """The version that a change to the listing should build on."""
        return self.upcoming if self.upcoming and self.upcoming.id > self.id else self

    @property
    def priced_manifest(self) -> Manifest:
        """With the prices that its seller has set since, whether or not they are due yet."""
        return all_priced(self.manifest, self.listing.set_prices)

    @property
    def endpoint(self) -> str | None:
        runtime = self.manifest.runtime
        return (
            None if isinstance(runtime, NatsRuntime) or self.manifest.is_over_nats else runtime.url
        )

    def shares_endpoint_with(self, other: "Version") -> bool:
        """If so, the same code answers for both, and neither can stand in for the other."""
        return not self.manifest.is_over_nats and self.manifest.runtime == other.manifest.runtime

    def has_same_releases(self, other: "Version | None") -> bool:
        return other is not None and self._release_ids() == other._release_ids()

    def _release_ids(self) -> list[str | None]:
        return [
            each.id if each else None for each in (self, self.upcoming, self.canary, self.standby)
        ]

    def release_of(self, id: str, number: str, record: ReleaseRecord) -> Release:
        """The state of any of the listing's versions, while this one serves."""
        canary_share = (self.listing.canary_percent or 0) if self.canary else 0
        state: VersionState = record.withdrawal or "earlier"
        if id == self.id:
            state = "serving"
        elif self.upcoming and id == self.upcoming.id:
            state = "canary" if self.canary else "waiting"
        elif self.standby and id == self.standby.id:
            state = "standby"
        share = {"serving": 100 - canary_share, "canary": canary_share}.get(state, 0)
        return Release(version=number, state=state, share=share, reason=record.reason)

    def can_replace(self, other: "Version", capability_id: str, given: Container[str]) -> bool:
        """Whether it can take a step that was planned for `other`, with the `given` inputs."""
        if capability_id not in self.contracts or self.shares_endpoint_with(other):
            return False
        if capability_id in self.misfits.keys() - other.misfits.keys() or self.listing.suspension:
            return False
        own, planned = (each.offers[capability_id].capability for each in (self, other))
        passed = (name for name in planned.optional_inputs if name in given)
        return (
            all(name in given for name in own.inputs)
            and all(name in own.all_inputs for name in passed)
            and set(own.outputs) >= set(planned.outputs)
            and set(own.requires) <= set(planned.requires)
            and (own.effects, bool(own.undo)) == (planned.effects, bool(planned.undo))
            and (own.accepts_checks or not planned.accepts_checks)
            and _own_schemas(own).items() >= _own_schemas(planned).items()
        )

    def keep_to_prices_of(self, serving: "Version") -> None:
        """No version costs more than the serving one does today, so a pin avoids no notice.

        One that has not served offers nothing new. Nor does one at the same endpoint, whose old
        price would otherwise be on offer for ever.
        """
        is_alias = self.shares_endpoint_with(serving)
        for id, offer in self.offers.items():
            if not (today := serving.offers.get(id)):
                if is_alias or not self.record.live_at:
                    self.contracts.pop(id, None)
            elif is_alias or is_dearer(today.capability, offer.capability):
                self.offers[id] = _at_terms_of(offer, today.capability)

    @property
    def is_listed(self) -> bool:
        """Whether anyone may find it by browsing or searching."""
        return self.manifest.visibility == "public" and not self.listing.suspension

    @property
    def is_quarantined(self) -> bool:
        """Whether nothing that it offers gets unpinned tasks."""
        return all(offer.quarantined for offer in self.offers.values())

    @property
    def tested_ids(self) -> set[str]:
        """The capabilities whose examples the platform runs."""
        capabilities = (offer.capability for offer in self.offers.values())
        return {each.id for each in capabilities if each.examples and not each.effects}

    @property
    def is_open_to_all(self) -> bool:
        return sets_shared_contracts(self.manifest, admitted=self.listing.admitted)

    def is_listed_for(self, caller: Caller | None) -> bool:
        """Whether this caller finds it by browsing."""
        is_own = caller is not None and caller.account_id == self.listing.seller_id
        if self.is_listed or is_own or self.is_overseen_by(caller):
            return True
        is_guest = caller is not None and caller.account_id in self.listing.guest_ids
        return is_guest and not self.listing.suspension

    def is_readable_by(self, caller: Caller | None) -> bool:
        account_id = caller.account_id if caller else None
        return self.is_overseen_by(caller) or self.may_be_pinned_by(account_id)

    def is_overseen_by(self, caller: Caller | None) -> bool:
        """Whether the caller is its owner or the operator. An app sees what a customer does."""
        if caller is None or caller.app:
            return False
        return caller.operator or caller.account_id == self.listing.seller_id

    def is_offered_to(self, account_id: str | None) -> bool:
        """Whether it may be chosen for this customer without a pin."""
        if self.manifest.visibility == "public":
            return True
        return account_id == self.listing.seller_id or account_id in self.listing.guest_ids

    def may_be_pinned_by(self, account_id: str | None) -> bool:
        return self.manifest.visibility == "unlisted" or self.is_offered_to(account_id)

    def routable_offers(self) -> list[Offer]:
        return [self.unpinned_offers[o.capability.id] for o in self._offers_besides(self.misfits)]

    def pinnable_offers(self) -> list[Offer]:
        return self._offers_besides(self.offers.keys() - self.contracts.keys())

    def _offers_besides(self, ids: Collection[str]) -> list[Offer]:
        """An undo is left out with its offer, or it would pass for an ordinary way to a field."""
        if self.listing.is_stopped:
            return []
        barred = {*ids, *(self.offers[id].capability.undo for id in ids)}
        return [offer for id, offer in self.offers.items() if id not in barred]

    @property
    def imported_by(self) -> str | None:
        """Its seller's account name, if it is an imported agent."""
        is_imported = isinstance(self.manifest.runtime, ForeignRuntime)
        return self.listing.name.partition("/")[0] if is_imported else None

    def mapping(self, capability_id: str) -> Mapping:
        if capability_id not in self._mappings:
            capability = self.offers[capability_id].capability
            self._mappings[capability_id] = mapping_of(capability, self._dictionary)
        return self._mappings[capability_id]

    def _offer(self, capability: Capability, dictionary: Dictionary) -> Offer:
        # A replaced version may use two fields that have been merged since. It keeps their names.
        with suppress(ValueError):
            capability = in_own_names(capability, dictionary)
        if (effects := self.manifest.effects_of(capability)) != capability.effects:
            capability = replace(capability, effects=effects)
        published, capability = capability.price, priced(capability, self.listing.set_prices)
        is_repriced = capability.price != published
        offer = Offer(
            listing_id=self.listing.id,
            listing=self.listing.name,
            seller_id=self.listing.seller_id,
            version_id=self.id,
            version=self.manifest.version,
            capability=capability,
            ceiling=int(ceiling(capability)),
            admitted=self.listing.admitted,
            will_rise=is_repriced,
            published_price=published,
            fails_examples=bool(self.example_results.get(capability.id)),
            quarantined=self.listing.is_quarantined_for(capability),
            is_imported=isinstance(self.manifest.runtime, ForeignRuntime),
        )
        rise = self.listing.price_rises.get(capability.id)
        if not rise or rise.unpinned_only:
            return offer
        held = _held(offer, rise)
        return held if is_dearer(held.capability, capability) else offer


def _held(offer: Offer, rise: PriceRise) -> Offer:
    capability = before_rise(offer.capability, rise)
    return replace(offer, capability=capability, ceiling=int(ceiling(capability)), will_rise=True)


def _at_terms_of(offer: Offer, today: Capability) -> Offer:
    capability = replace(offer.capability, price=today.price)
    return replace(
        offer,
        capability=capability,
        ceiling=int(min(map(ceiling, (capability, today)))),
        will_rise=True,
    )


def _own_schemas(capability: Capability) -> dict[str, object]:
    return {each.name: each.schema for each in capability.fields or ()}


def sets_shared_contracts(manifest: Manifest, *, admitted: bool) -> bool:
    return admitted and manifest.visibility == "public"
