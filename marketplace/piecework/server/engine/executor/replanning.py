"""Replanning: finds another route to the wanted fields when a step has failed for good.

This applies only if the customer named the result. A customer who named the steps gets those steps
or none.
"""

from collections import defaultdict

from msgspec.structs import replace

from piecework.rules.attempt_results import JUDGE_UNAVAILABLE
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.planner.drafts import Draft
from piecework.server.engine.planner.planner import Buyer, Progress
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.views import all_output
from piecework_metering import waivers
from piecework_routing.derivation.grounding import vague_outputs
from piecework_schemas import limits
from piecework_schemas.errors import PieceworkError
from piecework_schemas.fields import CATCH_ALLS
from piecework_schemas.money import Money


async def find_another_route(task: LiveTask, deps: ExecutorDeps) -> bool:
    """Return whether the task now has new steps to run."""
    state = task.state
    if not _should_replan(task):
        return False
    task.move("planning")
    if not (draft := await _draft(task, deps)):
        return False
    if (needed := state.spent + draft.proposal.ceiling) > state.ceiling:
        await deps.journal.raise_hold(task, needed)
    if state.spent + sum(step.least_cost for step in draft.proposal.steps) > state.ceiling:
        return False
    if not await deps.journal.reserve_calls(task, draft.proposal.steps):
        for plan in draft.proposal.steps:
            plan.claims = {}
    state.replans += 1
    for plan in draft.proposal.steps:
        task.add_step(plan)
    task.versions |= draft.versions
    return True


def _should_replan(task: LiveTask) -> bool:
    state, wanted = task.state, task.order.wanted
    if all_output(state, task.outputs).keys() >= set(wanted):
        return False
    if task.stop.reason or state.is_rolling_back or state.replans >= limits.REPLANS_PER_TASK:
        return False
    return not any(
        step.shown.error and step.shown.error.code == JUDGE_UNAVAILABLE for step in state.steps
    )


async def _draft(task: LiveTask, deps: ExecutorDeps) -> Draft | None:
    order = task.order
    # The hold may grow as far as the customer has agreed to pay. A quote's ceiling is final,
    # and so is a hire's, because the hirer's budget has been counted by it. An account's default
    # cap is no such agreement.
    cap = (
        None
        if order.is_quoted or order.parent or order.has_implied_cap
        else order.request.max_price
    )
    left = Money(max(cap or 0, task.state.ceiling) - task.state.spent)
    request = replace(order.request, max_price=left, input=dict(order.request.input))
    name = request.conversation
    partners = await deps.conversations.partners(order.account_id, name) if name else {}
    async with deps.database.connection() as connection:
        subscribed = await waivers.available_to(connection, order.account_id, deps.clock.now())
    try:
        buyer = Buyer(order.account_id, partners, subscribed, agrees_to_ceiling=True)
        draft = await deps.planner.derive(buyer, request, order.wanted, _progress(task))
    except PieceworkError:
        return None
    is_small_enough = len(task.state.steps) + len(draft.proposal.steps) <= limits.TASK_STEPS
    return draft if is_small_enough else None


def _progress(task: LiveTask) -> Progress:
    holders: dict[str, str] = {}
    facts: set[str] = set()
    planned: set[str] = set()
    caused: set[str] = set()
    used: set[str] = set()
    barred: defaultdict[str, set[str]] = defaultdict(set)
    for step in task.state.steps:
        offers = [task.versions[id].offers[step.plan.capability] for id in step.plan.candidates]
        planned.update(offers[0].capability.effects)
        if step.exposed:
            caused.update(offers[0].capability.effects)
        if step.shown.status == "completed" and not step.plan.for_each:
            gained, offer = set(task.outputs[step.shown.id]), offers[step.turn]
            gained -= offer.capability.own_names
            vague = vague_outputs(offer) if offer.capability.inputs else CATCH_ALLS
            gained -= vague.difference(task.order.wanted)
            holders |= dict.fromkeys(gained, step.shown.name)
            used.update(step.plan.sources)
            facts.update(offers[0].capability.effects)
        elif step.shown.status == "failed":
            barred[step.plan.capability].update(offer.listing_id for offer in offers)
    return Progress(
        steps=[step.shown.name for step in task.state.steps],
        holders=holders,
        facts=frozenset(facts),
        effects=frozenset(planned - caused),
        barred=barred,
        used=frozenset(used),
    )
