"""Settlement: charges for a step, compensates for a failed one, and reports both to the router.

The customer is compensated for each step that failed for good through an agent's fault.
"""

from piecework.rules.attempt_results import AttemptResult
from piecework.server.engine.agreed_prices import claim_of
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_metering.ledger import Posting
from piecework_metering.rating import Usage, affordable, full_allowance, platform_cut, rate
from piecework_metering.waivers import is_free
from piecework_metering.wallet_credit import compensate
from piecework_routing.accuracy.evidence import Finding, Source
from piecework_routing.offers import Offer
from piecework_routing.reputation.observations import CheckResult, Observation
from piecework_schemas import limits
from piecework_schemas.money import Money
from piecework_schemas.prices import FREE, Charge
from piecework_schemas.runtimes import INPUT_TOKENS, OUTPUT_TOKENS, TOKENS
from piecework_schemas.tasks import Tokens

#: These outcomes may be the customer's fault, so they rule out compensation.
_CUSTOMERS_FAULT = frozenset({"invalid_input", "check_failed", "capped"})
#: The error codes of a step that failed only because all its candidates did.
_AGENTS_FAULT = frozenset(
    {"agent_failed", "verification_failed", "timeout", "no_agent_available", "needs_human"}
)


def charge(
    task: LiveTask, step: StepState, offer: Offer, usage: Usage, deps: ExecutorDeps
) -> Charge:
    """Bill the step. The money moves when the task is next saved, together with its state."""
    shown, claim, price = step.shown, claim_of(step, offer), offer.capability.price
    billed = claim.price if claim else price
    if (bill := rate(billed, usage)).total > step.share:
        usage = affordable(billed, usage, step.share)
        bill = rate(billed, usage)
    if task.is_abandoned and shown.id not in task.outputs and not step.exposed:
        bill = _with_base_pro_rata(bill, usage, offer)
    shown.seconds, shown.tool_calls = usage.elapsed_ms / 1000, usage.tool_calls
    shown.meters, shown.waived = usage.meters, price.base if claim else None
    if claim and is_free(claim.waiver_id):
        shown.free_call, shown.waived = True, rate(price, usage).total
    if task.order.probe_for:
        return FREE
    shown.charge = bill
    sellers_own = task.versions[offer.version_id].listing.take_basis_points
    take = deps.shared.current.take_basis_points(sellers_own)
    task.changes().postings.append(
        Posting(
            id=shown.id,
            hold_id=task.id,
            payer_id=task.order.account_id,
            payee_id=offer.seller_id,
            base=int(shown.charge.base),
            overage=int(shown.charge.overage),
            take_basis_points=take,
            cut=platform_cut(shown.charge.total, take),
            charged_at=deps.clock.now(),
            key_id=task.order.key_id,
            listing_id=offer.listing_id,
            capability_id=offer.capability.id,
            waiver_id=claim.waiver_id if claim else None,
        )
    )
    return shown.charge


def count_tokens(step: StepState, reported: Usage) -> None:
    """Add an attempt's tokens to those that the step shows, even if no meter bills them."""
    if not (meters := reported.meters):
        return
    names = (INPUT_TOKENS, OUTPUT_TOKENS, TOKENS)
    input, output, total = (min(meters.get(name, 0), limits.METER_UNITS) for name in names)
    if total := max(total, input + output):
        had = step.shown.tokens or Tokens(0, 0, 0)
        step.shown.tokens = Tokens(had.input + input, had.output + output, had.total + total)


def _with_base_pro_rata(bill: Charge, usage: Usage, offer: Offer) -> Charge:
    """Charge the base fee in proportion to how much of its time-out the agent used.

    This is for a gateway's client that gave up. It has no task id, so it must order and pay again
    to get a result.
    """
    timeout_ms = full_allowance(offer.capability).elapsed_ms
    base = bill.base * min(usage.elapsed_ms, timeout_ms) // timeout_ms
    return Charge(Money(base), bill.overage, Money(base + bill.overage))


def observe(
    task: LiveTask,
    offer: Offer,
    usage: Usage,
    deps: ExecutorDeps,
    *,
    paid: Charge | None = None,
    score: int | None = None,
) -> None:
    """Report an attempt to the router. `paid` is None for a failure.

    A seller's calls to their own agents are not reported, and nor are probes and free calls.
    """
    order = task.order
    is_free_call = offer.listing_id in order.free_listing_ids
    is_known = order.is_repeat and paid is None
    if offer.seller_id != order.account_id and not (order.probe_for or is_free_call or is_known):
        usage = usage.within(full_allowance(offer.capability))
        deps.reputation.observe(
            Observation(
                listing_id=offer.listing_id,
                capability_id=offer.capability.id,
                version_id=offer.version_id,
                customer_id=task.order.account_id,
                serving_version_id=deps.stand_ins.serving_id(offer.listing_id),
                verified=paid is not None,
                seconds=usage.elapsed_ms / 1000,
                tool_calls=usage.tool_calls,
                meters=usage.meters,
                input_size=task.input_size,
                underpaid=_is_underpaid(task, offer, usage, paid),
                charged=int((paid or FREE).total),
                ceiling=offer.ceiling - (offer.capability.price.base - paid.base if paid else 0),
                base=int((paid or FREE).base),
                score=score,
                at=deps.clock.now().timestamp(),
            )
        )


def _is_underpaid(task: LiveTask, offer: Offer, usage: Usage, paid: Charge | None) -> bool:
    """Whether a cap took more than a quarter off the bill.

    A smaller overrun is normal variation.
    """
    if paid is None or task.order.request.max_price is None:
        return False
    return 4 * int(paid.total) < 3 * int(rate(offer.capability.price, usage).total)


def observe_checks(task: LiveTask, offer: Offer, deps: ExecutorDeps, *, passed: bool) -> None:
    """The outcome of a customer's own checks affects only that customer's routing."""
    deps.reputation.observe(
        CheckResult(
            listing_id=offer.listing_id,
            capability_id=offer.capability.id,
            version_id=offer.version_id,
            customer_id=task.order.account_id,
            passed=passed,
            at=deps.clock.now().timestamp(),
        )
    )


def note_finding(
    task: LiveTask,
    offer: Offer,
    attempt_id: str,
    source: Source,
    deps: ExecutorDeps,
    *,
    right: bool,
) -> None:
    """Add a verdict to the listing's record of accuracy, unless the order was its seller's own.

    A free call can count against a listing, but not for it.
    """
    if right and offer.listing_id in task.order.free_listing_ids:
        return
    if (customer_id := task.order.account_id) != offer.seller_id:
        at = deps.clock.now().timestamp()
        finding = Finding.of(offer, source=source, right=right, at=at, customer_id=customer_id)
        deps.accuracy.note(task, finding, [(task.id, attempt_id)])


def note_fault(task: LiveTask, step: StepState, offer: Offer, result: AttemptResult) -> None:
    if result.outcome in _CUSTOMERS_FAULT or task.order.probe_for or task.order.is_repeat:
        step.fault_base = 0
    elif (
        result.blame == "yes"
        and step.fault_base is None
        and offer.seller_id != task.order.account_id
        and offer.listing_id not in task.order.free_listing_ids
    ):
        step.fault_base = int(offer.capability.price.base)


def steps_to_compensate(task: LiveTask) -> list[StepState]:
    return [
        step
        for step in task.state.steps
        if step.fault_base and step.shown.error and step.shown.error.code in _AGENTS_FAULT
    ]


async def pay_compensation(task: LiveTask, steps: list[StepState], deps: ExecutorDeps) -> None:
    """The failures are committed first, so whoever adopts the task finds the same amounts."""
    await deps.journal.save(task)
    percent = deps.shared.current.compensation_percent
    for step in steps:
        async with deps.database.connection() as connection:
            amount = await compensate(
                connection,
                step.shown.id,
                hold_id=task.id,
                owner_id=task.order.account_id,
                amount=int((step.fault_base or 0) * percent // 100),
                now=deps.clock.now(),
            )
        step.shown.compensation = Money(amount) if amount else None
    task.changes()
