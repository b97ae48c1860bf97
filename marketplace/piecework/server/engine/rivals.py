"""Rivals: which other sellers may be asked a step's input, and what is known of asking them."""

from collections import Counter
from collections.abc import Iterator
from random import Random

from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import Clock
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.agreed_prices import as_accepted
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework_routing.accuracy.digests import OutputDigest, digest_output
from piecework_routing.accuracy.policy import CheckPolicy
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.results import Capacity
from piecework_routing.reputation.opinions import thinks_less_of
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited

#: After this many misses in a row, no customer waits for a rival for a while. Being late counts
#: as several, because it delays a task.
_MOST_MISSES, _LATE_MISSES, _SKIPPED_SECONDS = 6, 3, 30
_HOUR_SECONDS = 3_600


class Rivals:
    def __init__(
        self,
        catalog: Catalog,
        availability: Availability,
        dictionary: Dictionary,
        profiles: Profiles,
        clock: Clock,
    ) -> None:
        # Not the router's generator, whose draws a customer can watch.
        self.policy = CheckPolicy(profiles, Random())
        self._profiles = profiles
        self._catalog = catalog
        self._availability = availability
        self._dictionary = dictionary
        self._clock = clock
        #: By version id: its misses in a row, and the time of the last.
        self._misses: dict[str, tuple[int, float]] = {}
        #: By customer and capability: this hour's steps with `agree` that failed, less the others.
        self._disagreements: Counter[tuple[str, str]] = Counter()
        self._hour = 0

    def of(self, task: LiveTask, step: StepState, own: Offer, input: Fields) -> list[Offer]:
        """The offers that the request allowed and still allows, the step's candidates first.

        Each takes just the fields of the input that `own` takes, or they could rightly differ.
        One that the customer has found worse than `own` may not outvote it on their tasks.
        """
        request, taken = task.order.request, input.keys() & own.capability.all_inputs
        lists = RoutingConstraints(
            customer_id=task.order.account_id, allow=request.allow, deny=request.deny
        )
        opinions = self._profiles.opinions.get(lists.customer_id, {}).get(own.capability.id, {})
        now = self._clock.now().timestamp()
        return [
            offer
            for offer in self._ranked(task, step)
            if offer.seller_id != own.seller_id
            and not lists.exclusion_reason(offer)
            and not thinks_less_of(opinions, offer.listing_id, own.listing_id, now)
            and taken == input.keys() & offer.capability.all_inputs
            and taken.issuperset(offer.capability.inputs)
            and self.can_answer(offer)
        ]

    def can_answer(self, offer: Offer) -> bool:
        capability, availability = offer.capability, self._availability
        return not (
            capability.effects
            or capability.memory
            or capability.fields
            or availability.of(offer) is Capacity.ABSENT
            or availability.is_quarantined(offer)
        )

    def digest(self, offer: Offer, output: Fields) -> OutputDigest:
        fields = self._dictionary.for_capability(offer.capability)
        return digest_output(output, {name: fields[name].field.schema for name in output})

    def is_worth_waiting_for(self, offer: Offer) -> bool:
        misses, at = self._misses.get(offer.version_id, (0, 0.0))
        return misses < _MOST_MISSES or self._clock.monotonic() - at > _SKIPPED_SECONDS

    def note_answer(self, offer: Offer) -> None:
        self._misses.pop(offer.version_id, None)

    def note_miss(self, offer: Offer, *, was_late: bool) -> None:
        misses, _ = self._misses.get(offer.version_id, (0, 0.0))
        misses += _LATE_MISSES if was_late else 1
        self._misses[offer.version_id] = misses, self._clock.monotonic()

    def require_may_agree(self, customer_id: str, capability_id: str) -> None:
        """Answers that do not agree are free, so one customer may order only so many."""
        hour, seconds = divmod(int(self._clock.monotonic()), _HOUR_SECONDS)
        if hour != self._hour:
            self._hour, self._disagreements = hour, Counter()
        if self._disagreements[customer_id, capability_id] >= limits.DISAGREEMENTS_PER_HOUR:
            raise RateLimited(
                f'agree: the sellers of "{capability_id}" have lately disagreed on most of this '
                "account's inputs, and were not paid. Leave agree out, or try again later.",
                _HOUR_SECONDS - seconds,
            )

    def note_agreement(self, customer_id: str, capability_id: str, *, agreed: bool) -> None:
        self._disagreements[customer_id, capability_id] += -1 if agreed else 1

    def _ranked(self, task: LiveTask, step: StepState) -> Iterator[Offer]:
        """Earlier candidates have failed at this step already, and are left out."""
        plan, whole = step.plan, task.plan_of(step)
        candidates = [task.versions[id] for id in plan.candidates]
        for version in candidates[step.turn + 1 :]:
            yield as_accepted(step, version.offers[plan.capability])
        seen = {version.listing.name for version in candidates}
        ranked = [entry.listing for entry in whole.ranking.ranked] if whole.ranking else []
        for name in (*ranked, *whole.more_rivals):
            other = None if name in seen else self._catalog.find(name)
            if other and other.is_offered_to(task.order.account_id):
                yield from (
                    o for o in other.routable_offers() if o.capability.id == plan.capability
                )
                task.versions.setdefault(other.id, other)
