"""Charging for a step, and telling the router how its agents did."""

from piecework.server.tasks.agreed_prices import claim_of
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_metering.ledger import Posting
from piecework_metering.rating import Usage, affordable, full_allowance, platform_cut, rate
from piecework_routing.observations import CheckResult, Observation
from piecework_routing.offers import Offer
from piecework_schemas.money import Money
from piecework_schemas.prices import FREE, Charge


def charge(
    task: LiveTask, step: StepState, offer: Offer, usage: Usage, facilities: Facilities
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
    shown.charge = bill
    sellers_own = task.versions[offer.version_id].listing.take_basis_points
    take = facilities.shared.current.take_basis_points(sellers_own)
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
            charged_at=facilities.clock.now(),
            key_id=task.order.key_id,
            listing_id=offer.listing_id,
            capability_id=offer.capability.id,
            waiver_id=claim.waiver_id if claim else None,
        )
    )
    return shown.charge


def _with_base_pro_rata(bill: Charge, usage: Usage, offer: Offer) -> Charge:
    """A gateway's client that gave up has no task id, and must order and pay again for a result.

    So it pays only the share of the base fee that the agent's time was of its time-out.
    """
    timeout_ms = full_allowance(offer.capability).elapsed_ms
    base = bill.base * min(usage.elapsed_ms, timeout_ms) // timeout_ms
    return Charge(Money(base), bill.overage, Money(base + bill.overage))


def observe(
    task: LiveTask,
    offer: Offer,
    usage: Usage,
    facilities: Facilities,
    *,
    paid: Charge | None = None,
    score: int | None = None,
) -> None:
    """`paid` is None for a failure. A seller's calls to their own agents count for nothing."""
    if offer.seller_id != task.order.account_id:
        usage = usage.within(full_allowance(offer.capability))
        facilities.reputation.observe(
            Observation(
                listing_id=offer.listing_id,
                capability_id=offer.capability.id,
                version_id=offer.version_id,
                customer_id=task.order.account_id,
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
                at=facilities.clock.now().timestamp(),
            )
        )


def _is_underpaid(task: LiveTask, offer: Offer, usage: Usage, paid: Charge | None) -> bool:
    """Whether a cap took over a quarter off the bill. A small overrun is ordinary variation."""
    if paid is None or task.order.request.max_price is None:
        return False
    return 4 * int(paid.total) < 3 * int(rate(offer.capability.price, usage).total)


def observe_checks(task: LiveTask, offer: Offer, facilities: Facilities, *, passed: bool) -> None:
    """The customer's own checks steer that customer's routing, and nobody else's."""
    facilities.reputation.observe(
        CheckResult(
            listing_id=offer.listing_id,
            capability_id=offer.capability.id,
            version_id=offer.version_id,
            customer_id=task.order.account_id,
            passed=passed,
            at=facilities.clock.now().timestamp(),
        )
    )
