"""The API requests for billing details, receipts, automatic top-ups and leaving."""

from collections.abc import Mapping
from decimal import Decimal
from types import NoneType

import httpx

from piecework.sdk.client.transport import (
    SLOW_ANSWER_SECONDS,
    Exchange,
    Request,
    encode_body,
    fetch,
    parse_amount,
    path,
    send,
)
from piecework_schemas import wire
from piecework_schemas.accounts import BillingDetails
from piecework_schemas.money import Money
from piecework_schemas.topups import AutoTopUp, AutoTopUpRequest, WalletRefund

Amount = Money | Decimal | str
_AUTO_TOPUP = path("account", "auto-topup")


def set_details(
    legal_name: str | None, address: str | None, tax_id: str | None
) -> Exchange[BillingDetails]:
    body = encode_body(BillingDetails(legal_name, address, tax_id))
    return fetch(
        Request("PUT", path("account", "billing"), body, is_idempotent=True), BillingDetails
    )


def receipt_pdf(topup_id: str) -> Exchange[bytes]:
    response = yield from send(Request("GET", path("topups", topup_id, "receipt", "pdf")))
    return response.content


def auto_topup() -> Exchange[AutoTopUp]:
    return fetch(Request("GET", _AUTO_TOPUP), AutoTopUp)


def set_auto_topup(
    amounts: Mapping[str, Amount], *, consent: bool, new_card: bool
) -> Exchange[AutoTopUp]:
    terms: dict[str, object] = {name: parse_amount(name, each) for name, each in amounts.items()}
    asked = wire.convert(terms | {"consent": consent, "new_card": new_card}, AutoTopUpRequest)
    return fetch(Request("PUT", _AUTO_TOPUP, encode_body(asked), is_idempotent=True), AutoTopUp)


def turn_off_auto_topup() -> Exchange[None]:
    return fetch(Request("DELETE", _AUTO_TOPUP, is_idempotent=True), NoneType)


def refund_wallet() -> Exchange[WalletRefund]:
    return fetch(
        Request("POST", path("account", "refunds"), answer_seconds=SLOW_ANSWER_SECONDS),
        WalletRefund,
    )


def export() -> Exchange[httpx.Response]:
    """The caller reads the response, and closes it."""
    return send(
        Request(
            "GET", path("account", "export"), answer_seconds=SLOW_ANSWER_SECONDS, is_streamed=True
        )
    )


def close_account(forfeit: Amount) -> Exchange[None]:
    query = {"forfeit": parse_amount("forfeit", forfeit)}
    return fetch(
        Request("DELETE", path("account"), query=query, answer_seconds=SLOW_ANSWER_SECONDS),
        NoneType,
    )
