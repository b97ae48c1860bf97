"""Grounding: checks that a derived workflow's results really come from the customer's input.

Fields are matched by name, which is not enough: an agent that needs no input can give any field,
and a catch-all field can hold anything.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from piecework_routing.offers import FACT_MARK, Link, Offer
from piecework_schemas.errors import quoted
from piecework_schemas.fields import CATCH_ALLS
from piecework_schemas.manifests import path_of


class WiredStep(Protocol):
    @property
    def offer(self) -> Offer: ...
    @property
    def sources(self) -> Mapping[str, int | None]: ...
    @property
    def after(self) -> Sequence[int]: ...


class Relaxation(Struct, frozen=True):
    """What one search may use. `Grounding.fault` decides whether its result is acceptable."""

    #: Fields from steps that take nothing of substance from the input.
    side_inputs: bool = False
    #: Catch-all fields that one step passes to another.
    catch_alls: bool = True


class Grounding(Struct, frozen=True, kw_only=True):
    """The input that a workflow's results must come from."""

    #: The fields that results must come from. Without any, they may come from anywhere.
    material: frozenset[str] = frozenset()
    #: The input's other fields, such as a language or a length, which only adjust the work.
    options: frozenset[str] = frozenset()
    #: The material that no other step of the task uses.
    unused: frozenset[str] = frozenset()
    #: Whether the wanted fields are for a further step, rather than for the customer.
    feeds_a_step: bool = False

    def gives(self, link: Link, wanted: Collection[str], relaxation: Relaxation) -> tuple[str, ...]:
        """The items that a search may take from this link."""
        is_detached = self.is_detached(link.offer)
        if is_detached and self.material and not relaxation.side_inputs:
            return tuple([item for item in link.gives if item.startswith(FACT_MARK)])
        is_trusted = relaxation.catch_alls and not is_detached
        if is_trusted and not link.offer.is_imported:
            return link.gives
        vague = vague_outputs(link.offer) if is_trusted else CATCH_ALLS
        delivered = () if self.feeds_a_step else wanted
        return tuple([item for item in link.gives if item not in vague or item in delivered])

    def is_detached(self, offer: Offer) -> bool:
        """Whether it can run without any of the material, or anything made from it."""
        capability = offer.capability
        return self.options.issuperset(capability.inputs) and not (
            self.material and self.material.issubset(capability.optional_inputs)
        )

    def fault(self, steps: Sequence[WiredStep], outputs: Mapping[str, int | None]) -> str | None:
        """Why the workflow must not run, if so. `outputs` has the step that gives each field."""
        passed = [pair for step in steps for pair in step.sources.items()]
        passed += outputs.items() if self.feeds_a_step else ()
        catch_alls = [(name, steps[at].offer) for name, at in passed if at is not None]
        catch_alls = [(name, offer) for name, offer in catch_alls if name in CATCH_ALLS]
        for name, offer in catch_alls:
            if name in vague_outputs(offer) or self.is_detached(offer):
                return catch_all_refusal(name, offer)
        if catch_alls or any(self.is_detached(step.offer) for step in steps):
            taken = {name for name, place in passed if place is None}
            if ignored := sorted(self.unused - taken):
                return (
                    f"The workflow that was found would ignore {quoted(ignored[0])}. "
                    "Leave that out of the input, or write the steps yourself."
                )
        return self._underived(steps, outputs) if self.material else None

    def _underived(
        self, steps: Sequence[WiredStep], outputs: Mapping[str, int | None]
    ) -> str | None:
        derived: set[int | None] = {None}
        for place, step in enumerate(steps):
            if derived.intersection([*step.sources.values(), *step.after]):
                derived.add(place)
        for name, producer in outputs.items():
            if producer not in derived:
                return f"Nothing derives {quoted(name)} from this input. Ask for it by itself."
        return None


def vague_outputs(offer: Offer) -> frozenset[str]:
    """An import's catch-alls, but for those that it also gives under a telling name."""
    if not offer.is_imported:
        return frozenset()
    capability = offer.capability
    if not (vague := CATCH_ALLS.intersection(capability.outputs)):
        return CATCH_ALLS
    telling = set(capability.outputs) - vague - capability.own_names
    paths = {path_of(name, capability.mapping) for name in telling}
    return CATCH_ALLS - {name for name in vague if path_of(name, capability.mapping) in paths}


def catch_all_refusal(field: str, offer: Offer) -> str:
    return (
        f"The {quoted(field)} that {offer.listing} gives could be about anything, so it is not "
        "passed to another step. To do that, write the steps yourself."
    )
