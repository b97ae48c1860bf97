"""Which events are also told by mail, and in what words."""

from collections.abc import Callable
from typing import Any, NamedTuple

from piecework_schemas.accounts import Balance
from piecework_schemas.members import Role
from piecework_schemas.money import in_words
from piecework_schemas.payouts import Payout
from piecework_schemas.quarantines import Quarantine, QuarantineAction
from piecework_schemas.refunds import Contest
from piecework_schemas.schedules import ScheduleNotice
from piecework_schemas.topups import AutoTopUp, TopUp
from piecework_schemas.webhooks import EventType, ExamplesNotice, OutageNotice

_QUARANTINE_SUBJECTS: dict[QuarantineAction, str] = {
    "quarantined": "{agent} is in quarantine",
    "upheld": "The quarantine of {agent} was upheld",
    "requalified": "{agent} has requalified",
    "released": "{agent} was released from quarantine",
}


class Letter(NamedTuple):
    subject: str
    text: str
    #: The page of the web app that has the rest.
    path: str


def letter_for(event: EventType, data: object, currency: str) -> Letter | None:
    return _WRITERS[event](data, currency) if event in _WRITERS else None


def roles_told_of(event: EventType) -> tuple[Role, ...]:
    """Besides the owners."""
    return ("billing",) if event.startswith(("balance", "payout", "topup", "auto_topup")) else ()


def _listing_page(agent: str) -> str:
    return f"/sell/listings/{agent.partition('/')[2]}"


def _balance_low(balance: Balance, currency: str) -> Letter:
    left = in_words(balance.available + balance.held - (balance.debt or 0), currency)
    text = f"Your wallet is down to {left}. Add money to keep your tasks running."
    return Letter("Your balance is low", text, "/wallet")


def _contest_opened(contest: Contest, currency: str) -> Letter:
    text = (
        f"{contest.account} disputes {in_words(contest.charged, currency)}. You get no mail about "
        "further disputes until you have decided all that are open."
    )
    return Letter("A dispute awaits your decision", text, "/operate/cases")


def _contest_decided(contest: Contest, currency: str) -> Letter:
    refunded = contest.refunded
    verdict = "accepted" if refunded else "rejected"
    money = f"{in_words(refunded, currency)} is back in your wallet." if refunded else ""
    text = f"Your dispute of {contest.task_id} was {verdict}. {money}\n\n{contest.decision}"
    return Letter(f"Your dispute was {verdict}", text, f"/tasks/{contest.task_id}")


def _payout(payout: Payout, currency: str) -> Letter:
    amount, path = in_words(payout.amount, currency), f"/sell/payouts/{payout.id}"
    if payout.status == "failed":
        text = f"{payout.error} The money is back in your earnings."
        return Letter(f"Your payout of {amount} failed", text, path)
    if payout.returned:
        text = f"{in_words(payout.returned, currency)} of it is in your earnings again."
        return Letter(f"Your payout of {amount} came back", text, path)
    return Letter(f"You have been paid {amount}", f"Its reference is {payout.reference}.", path)


def _topup_paid(topup: TopUp, currency: str) -> Letter | None:
    """Someone who has just paid by hand knows it already."""
    if not topup.automatic:
        return None
    text = f"Your wallet was topped up automatically. The receipt is number {topup.receipt_number}."
    return Letter(f"Your card was charged {in_words(topup.amount, currency)}", text, "/wallet")


def _auto_topup_stopped(setting: AutoTopUp, _: str) -> Letter:
    text = f"{setting.reason} Your card is not charged until you turn it on again."
    return Letter("Your automatic top-up has stopped", text, "/billing")


def _auto_topup_limited(setting: AutoTopUp, currency: str) -> Letter:
    limit = in_words(setting.monthly_limit or 0, currency)
    text = f"Your wallet is low, but another top-up would pass your limit of {limit} a month."
    return Letter("Your automatic top-up has reached its limit", text, "/billing")


def _listing_down(outage: OutageNotice, _: str) -> Letter:
    text = f"{outage.cause} It has been down since {outage.since:%Y-%m-%d %H:%M} UTC."
    return Letter(f"{outage.agent} is down", text, _listing_page(outage.agent))


def _examples_failed(notice: ExamplesNotice, _: str) -> Letter:
    text = (
        f"Version {notice.version} of {notice.agent} fails its own examples, and ranks behind its "
        f"rivals until they pass.\n\n{notice.capability}: {notice.cause}\n\n"
        f"They will be run again. To run them now: piecework agents trial {notice.agent}"
    )
    return Letter(f"{notice.agent} fails its own examples", text, _listing_page(notice.agent))


def _quarantine(quarantine: Quarantine, _: str) -> Letter | None:
    event, agent = quarantine.history[-1], quarantine.agent
    if not (subject := _QUARANTINE_SUBJECTS.get(event.action)):
        return None
    text = f"{event.text}\n\nThe evidence, your frozen earnings and what you can do are here:"
    return Letter(subject.format(agent=agent), text, f"{_listing_page(agent)}/accuracy")


def review_letter(quarantine: Quarantine) -> Letter | None:
    """Asks the operator to decide on an automatic quarantine, or on an appeal."""
    event, agent = quarantine.history[-1], quarantine.agent
    if event.action == "appealed":
        subject = f"{agent} appeals against its quarantine"
    elif event.action == "quarantined" and quarantine.needs_decision:
        subject = f"The quarantine of {agent} awaits your decision"
    else:
        return None
    return Letter(subject, "Read the evidence and decide:", f"/operate/cases/accuracy/{agent}")


def _schedule_paused(notice: ScheduleNotice, _: str) -> Letter:
    text = f"It will not run until you resume it.\n\n{notice.reason.detail}"
    return Letter(f'Your schedule "{notice.name}" is paused', text, f"/schedules/{notice.id}")


_WRITERS: dict[EventType, Callable[[Any, str], Letter | None]] = {
    "balance.low": _balance_low,
    "contest.opened": _contest_opened,
    "contest.decided": _contest_decided,
    "payout.paid": _payout,
    "payout.failed": _payout,
    "payout.reversed": _payout,
    "topup.paid": _topup_paid,
    "auto_topup.stopped": _auto_topup_stopped,
    "auto_topup.limit_reached": _auto_topup_limited,
    "listing.down": _listing_down,
    "listing.examples_failed": _examples_failed,
    "listing.quarantined": _quarantine,
    "quarantine.updated": _quarantine,
    "schedule.paused": _schedule_paused,
}
