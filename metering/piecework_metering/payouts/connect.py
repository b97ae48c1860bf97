"""Stripe Connect: creating a seller's account, and storing its last known status."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, get_args

from msgspec import Struct
from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.payouts.tables import recipients
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import OutcomeUnknown, StripeRefusal
from piecework_schemas.names import new_id
from piecework_schemas.payouts import OnboardingLink, RecipientStatus

if TYPE_CHECKING:
    from stripe import StripeClient, StripeObject
    from stripe.params.v2.core import AccountCreateParams, AccountCreateParamsConfiguration

_METADATA_KEY = "piecework_recipient"
#: Stripe has this code, and the same with "_in_country" after it.
_NEEDS_CARD_PAYMENTS = "capability_not_available_without_other_capability"
_PAGE_ITEMS = 20
_MOST_PAGES = 5_000
_STATUS_PATH = ("recipient", "capabilities", "stripe_balance", "stripe_transfers", "status")


class Recipient(Struct, frozen=True, kw_only=True):
    """A row of `recipients`."""

    owner_id: str
    id: str
    email: str
    country: str
    stripe_id: str | None
    status: RecipientStatus
    checked_at: datetime


async def of_owner(connection: AsyncConnection, owner_id: str) -> Recipient | None:
    return await _find(connection, recipients.c.owner_id == owner_id)


async def at_stripe(connection: AsyncConnection, stripe_id: str) -> Recipient | None:
    return await _find(connection, recipients.c.stripe_id == stripe_id)


async def reserve(
    connection: AsyncConnection, owner_id: str, email: str, country: str, now: datetime
) -> tuple[Recipient, bool]:
    """Returns the seller's row, and whether it is new. Only a closed account is replaced."""
    fresh = {"id": new_id("recipient", now), "email": email, "country": country}
    columns = fresh | {"stripe_id": None, "status": "opening", "checked_at": now}
    row = insert(recipients).values(owner_id=owner_id, **columns)
    is_closed = recipients.c.status == "closed"
    await connection.execute(
        row.on_conflict_do_update(index_elements=["owner_id"], set_=columns, where=is_closed)
    )
    found = await connection.execute(select(recipients).where(recipients.c.owner_id == owner_id))
    stored = Recipient(**found.mappings().one())
    return stored, stored.id == fresh["id"]


async def record_status(
    connection: AsyncConnection,
    recipient: Recipient,
    stripe_id: str,
    status: RecipientStatus,
    asked_at: datetime,
) -> None:
    """Stores the status that Stripe reported, unless a later request has already stored one."""
    is_news = recipients.c.stripe_id.is_(None) | (recipients.c.checked_at <= asked_at)
    row = update(recipients).where(_is(recipient), is_news)
    await connection.execute(row.values(stripe_id=stripe_id, status=status, checked_at=asked_at))


async def withdraw(connection: AsyncConnection, recipient: Recipient) -> None:
    """Deletes a reservation that Stripe refused, so that the seller can try other details."""
    unopened = recipients.c.stripe_id.is_(None)
    await connection.execute(delete(recipients).where(_is(recipient), unopened))


class _Account(Struct):
    id: str
    closed: bool | None = None
    metadata: dict[str, str] | None = None
    configuration: dict[str, Any] | None = None


class _Accounts(Struct):
    data: list[_Account]
    next_page_url: str | None = None


class _Link(Struct):
    url: str
    expires_at: datetime


async def open_account(api: StripeApi, recipient: Recipient, name: str) -> str:
    """Creates the seller's account. Idempotent: each variant of the request has a fixed key.

    For most platforms and countries, Stripe grants transfers only together with card payments.
    Countries that can only be paid have no card payments, so transfers alone are asked for first.
    """
    transfers_only: AccountCreateParamsConfiguration = {
        "recipient": {"capabilities": {"stripe_balance": {"stripe_transfers": {"requested": True}}}}
    }
    try:
        return await _create(api, recipient, name, transfers_only, recipient.id)
    except StripeRefusal as refusal:
        if not (refusal.reason or "").startswith(_NEEDS_CARD_PAYMENTS):
            raise
    with_cards: AccountCreateParamsConfiguration = {
        **transfers_only,
        "merchant": {"capabilities": {"card_payments": {"requested": True}}},
    }
    return await _create(api, recipient, name, with_cards, f"{recipient.id}_with_cards")


async def find_account(api: StripeApi, recipient: Recipient) -> str | None:
    """Finds the account made by a request whose answer was lost. Stripe cannot filter for it."""
    page = await api.ask(
        lambda client: client.v2.core.accounts.list_async({"limit": _PAGE_ITEMS}), _Accounts
    )
    for _ in range(_MOST_PAGES):
        marked = (
            each.id
            for each in page.data
            if (each.metadata or {}).get(_METADATA_KEY) == recipient.id
        )
        if (found := next(marked, None)) or not page.next_page_url:
            return found
        page = await _page_at(api, page.next_page_url)
    raise OutcomeUnknown(f"Stripe's list of accounts has more than {_MOST_PAGES:,} pages.")


async def status_of(api: StripeApi, stripe_id: str) -> RecipientStatus:
    try:
        account = await api.ask(
            lambda client: client.v2.core.accounts.retrieve_async(
                stripe_id, {"include": ["configuration.recipient"]}
            ),
            _Account,
        )
    except StripeRefusal as refusal:
        if refusal.reason in ("not_found", "resource_missing"):
            return "closed"
        raise
    return "closed" if account.closed else _transfers_status(account)


async def onboarding_link(api: StripeApi, stripe_id: str, return_url: str) -> OnboardingLink:
    made = await api.ask(
        lambda client: client.v2.core.account_links.create_async(
            {
                "account": stripe_id,
                "use_case": {
                    "type": "account_onboarding",
                    "account_onboarding": {"refresh_url": return_url, "return_url": return_url},
                },
            }
        ),
        _Link,
    )
    return OnboardingLink(made.url, made.expires_at, stripe_id)


async def _create(
    api: StripeApi,
    recipient: Recipient,
    name: str,
    configuration: "AccountCreateParamsConfiguration",
    key: str,
) -> str:
    wanted: AccountCreateParams = {
        "display_name": name,
        "contact_email": recipient.email,
        "identity": {"country": recipient.country},
        "dashboard": "express",
        "defaults": {
            "responsibilities": {"fees_collector": "application", "losses_collector": "application"}
        },
        "configuration": configuration,
        "metadata": {_METADATA_KEY: recipient.id},
    }
    account = await api.ask(
        lambda client: client.v2.core.accounts.create_async(wanted, {"idempotency_key": key}),
        _Account,
    )
    return account.id


async def _page_at(api: StripeApi, path: str) -> _Accounts:
    async def request(client: "StripeClient") -> "StripeObject":
        return client.deserialize(await client.raw_request_async("get", path), api_mode="V2")

    return await api.ask(request, _Accounts)


def _transfers_status(account: _Account) -> RecipientStatus:
    """An unknown status counts as `restricted`, which is not paid."""
    found: Any = account.configuration
    for key in _STATUS_PATH:
        found = found and found.get(key)
    status: RecipientStatus = found if found in get_args(RecipientStatus) else "restricted"
    return status


def _is(recipient: Recipient) -> ColumnElement[bool]:
    return (recipients.c.owner_id == recipient.owner_id) & (recipients.c.id == recipient.id)


async def _find(connection: AsyncConnection, condition: ColumnElement[bool]) -> Recipient | None:
    row = (await connection.execute(select(recipients).where(condition))).mappings().first()
    return Recipient(**row) if row else None
