"""Stand-ins: another version of the same listing takes a step, at no more than the accepted price.

That is how a canary gets its share, how a step that a new version fails falls back to the last
one, and how a task that was accepted before an upgrade finishes after it.
"""

from collections.abc import Iterator
from functools import partial
from zlib import crc32

from msgspec.structs import replace

from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.price_changes import is_dearer
from piecework.server.catalog.versions import Version
from piecework.server.engine.agreed_prices import as_accepted
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState

#: The outcomes after which another version may fare better.
VERSION_FAILURES = frozenset(
    {"error", "rejected", "timeout", "lost", "unavailable", "invalid_input"}
)


class StandIns:
    def __init__(self, catalog: Catalog, availability: Availability) -> None:
        self._catalog = catalog
        self._availability = availability
        #: The ids of listings whose new version has just failed a step. The rollouts look at them.
        self.suspects: set[str] = set()

    def serving_id(self, listing_id: str) -> str:
        serving = self._catalog.of_listing(listing_id)
        return serving.id if serving else ""

    def switch(self, task: LiveTask, step: StepState, unreachable: set[str]) -> bool:
        """Puts the replacement in the candidate's place, and returns whether there is one."""
        if other := self.replacement(task, step, unreachable):
            _put(task, step, other, replaces=True)
        return other is not None

    def replacement(self, task: LiveTask, step: StepState, unreachable: set[str]) -> Version | None:
        """The version to send the step to, if the candidate is away or it falls to a canary.

        `unreachable` has the ids of the versions that this step has found to be away.
        """
        if self._is_alone(step) or not _may_move(step):
            return None
        version = _candidate(task, step)
        others = (each for each in self._others(task, step) if each.id not in unreachable)
        if version.id in unreachable or not self._availability.may_be_running(version):
            return next(others, None)
        if step.shown.attempts or step.shown.agent:
            return None
        return next((each for each in others if self._is_canary_for(task, each)), None)

    def fallback(self, task: LiveTask, step: StepState) -> Version | None:
        """The version to try if the candidate fails."""
        if self._is_alone(step):
            return None
        return next((each for each in self._others(task, step) if not each.record.canary_at), None)

    def add_fallback(self, task: LiveTask, step: StepState, unreachable: set[str]) -> None:
        """Makes that version the next candidate, ahead of any rival."""
        attempts, name = step.shown.attempts, _candidate(task, step).listing.name
        if (
            not attempts
            or attempts[-1].agent != name
            or attempts[-1].outcome not in VERSION_FAILURES
        ):
            return
        if (other := self.fallback(task, step)) and other.id not in unreachable:
            _put(task, step, other, replaces=False)

    def for_undo(self, task: LiveTask, step: StepState, undo_id: str) -> Version:
        """The version that caused the effects or, once that has stopped, its successor."""
        version = _candidate(task, step)
        serving = self._catalog.of_listing(version.listing.id)
        if not serving or self._availability.may_be_running(version):
            return version
        offer = serving.offers.get(step.plan.capability)
        if not offer or offer.capability.undo != undo_id:
            return version
        task.versions[serving.id] = serving
        return serving

    def report_failures(self, task: LiveTask, step: StepState) -> None:
        """Call it when the step has ended, so that the fallback's attempt is committed too."""
        for attempt in step.shown.attempts:
            serving = attempt.outcome in VERSION_FAILURES and self._catalog.find(attempt.agent)
            if serving and (serving.standby or serving.canary):
                task.changes().on_commit.append(partial(self.suspects.add, serving.listing.id))

    def _is_alone(self, step: StepState) -> bool:
        """Whether the candidate serves its listing, which has no other version."""
        serving = self._catalog.current(step.plan.candidates[step.turn])
        return serving is not None and serving.listing.id not in self._catalog.with_other_versions

    def _others(self, task: LiveTask, step: StepState) -> Iterator[Version]:
        version, customer_id = _candidate(task, step), task.order.account_id
        serving = self._catalog.of_listing(version.listing.id)
        if step.plan.is_version_pinned or task.order.probe_for:
            return
        if not (serving and serving.may_be_pinned_by(customer_id)):
            return
        for other in (serving, serving.standby, serving.canary):
            if (
                other
                and other.id not in step.plan.candidates
                and other.may_be_pinned_by(customer_id)
                and other.can_replace(version, step.plan.capability, step.plan.sources)
                and self._availability.may_be_running(other)
            ):
                yield other

    def _is_canary_for(self, task: LiveTask, version: Version) -> bool:
        """A task's steps, and a conversation's turns, all draw the same lot."""
        request = task.order.request
        if not (version.record.canary_at and request.trials):
            return False
        lot = f"{version.id} {task.order.account_id} {request.conversation or task.id}"
        return crc32(lot.encode()) % 100 < (version.listing.canary_percent or 0)


def _candidate(task: LiveTask, step: StepState) -> Version:
    return task.versions[step.plan.candidates[step.turn]]


def _may_move(step: StepState) -> bool:
    """Not while the candidate may be at work, or may have had effects and said nothing."""
    if step.sending:
        return False
    outcomes = [each.outcome for each in step.shown.attempts if each.outcome != "unavailable"]
    return not step.exposed or outcomes[-1:] == ["input_required"]


def _put(task: LiveTask, step: StepState, other: Version, *, replaces: bool) -> None:
    plan, version = step.plan, _candidate(task, step)
    accepted = as_accepted(step, version.offers[plan.capability])
    listed = other.offers[plan.capability].capability
    price = accepted.capability.price if is_dearer(accepted.capability, listed) else listed.price
    before, after = plan.candidates[: step.turn + (not replaces)], plan.candidates[step.turn + 1 :]
    claim = plan.claims.get(version.id)
    step.plan = replace(
        plan,
        candidates=(*before, other.id, *after),
        held_prices=plan.held_prices | {other.id: price},
        held_ceilings=plan.held_ceilings | {other.id: accepted.ceiling},
        claims=plan.claims | ({other.id: claim} if claim else {}),
    )
    task.versions[other.id] = other
    task.changes()
