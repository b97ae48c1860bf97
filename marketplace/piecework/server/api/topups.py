"""Paying in by card, Stripe's webhooks, and the comparison with Stripe."""

from litestar import Response, delete, get, post, put
from litestar.params import FromPath

from piecework.server.billing.reconciliation import USUAL_DAYS
from piecework.server.http.openapi import FOREIGN, IDEMPOTENCY_KEY, PAGED, Parameter, query, tagged
from piecework.server.http.request import ApiRequest, whole_number
from piecework.server.http.responses import statement_headers
from piecework_schemas import limits
from piecework_schemas.pages import Page
from piecework_schemas.topups import (
    AutoTopUp,
    AutoTopUpRequest,
    CardRefund,
    CardRefundRequest,
    PaymentSetup,
    Reconciliation,
    TopUp,
    TopUpReceipt,
    TopUpRequest,
    TopUpStatus,
    WalletRefund,
)

_ACCOUNT = query("account", "Another account's name. For the operator.")
_DAYS = query(
    "days", f"{USUAL_DAYS} by default.", type="integer", minimum=1, maximum=limits.RECONCILED_DAYS
)
_SIGNATURE = Parameter("Stripe-Signature", "header", "As Stripe signs.", required=True)
_RETURN_MESSAGES: dict[TopUpStatus, str] = {
    "open": "No payment has been seen yet. If you have paid, it will reach your wallet by itself.",
    "processing": "Your payment is under way. It will reach your wallet when it clears.",
    "paid": "Your payment is in your wallet. You can close this page.",
    "failed": "Your payment failed. Start a new top-up to try again.",
    "expired": "This top-up has expired unpaid. Start a new one.",
    "mismatched": "Your payment does not match this top-up. Ask the operator to refund it.",
}


@get("/v1/payments")
async def get_payment_setup(request: ApiRequest) -> PaymentSetup:
    """Whether money moves through Stripe or by hand, and the limits of a top-up."""
    return request.market.topups.setup()


@post("/v1/topups", takes=TopUpRequest, reads=[IDEMPOTENCY_KEY])
async def create_topup(request: ApiRequest) -> TopUp:
    """Opens a top-up. The wallet is credited once its `url` has been paid."""
    asked, key = await request.read(TopUpRequest), request.idempotency_key()
    return await request.market.topups.open(request.caller, asked, key, str(request.base_url))


@get("/v1/topups", reads=[_ACCOUNT, *PAGED])
async def list_topups(request: ApiRequest) -> Page[TopUp]:
    """Lists the account's top-ups, newest first."""
    account = request.query_params.get("account")
    return await request.market.topups.page(request.caller, account, request.page_request())


@get("/v1/topups/{id:str}")
async def get_topup(request: ApiRequest, id: FromPath[str]) -> TopUp:
    """One of the account's top-ups. The operator may see any."""
    return await request.market.topups.get(request.caller, id)


@get(
    "/v1/topups/{id:str}/return",
    public=True,
    media_type="text/plain",
    gives=["text/plain"],
    response_headers={"Cache-Control": "no-store"},
)
async def return_from_checkout(request: ApiRequest, id: FromPath[str]) -> bytes:
    """Where Stripe sends the payer back. Settles the top-up, and says in a line how it stands."""
    message = _RETURN_MESSAGES[await request.market.topups.handle_return(id)]
    return request.market.shared.site.with_contact(message).encode()


@post("/v1/topups/{id:str}/refunds", takes=CardRefundRequest, reads=[IDEMPOTENCY_KEY])
async def refund_topup(request: ApiRequest, id: FromPath[str]) -> CardRefund:
    """Sends paid money that is unspent back to the card. For the operator."""
    asked, key = await request.read(CardRefundRequest), request.idempotency_key()
    return await request.market.card_refunds.refund(request.caller, id, asked, key)


@get("/v1/topups/{id:str}/refunds", reads=PAGED)
async def list_topup_refunds(request: ApiRequest, id: FromPath[str]) -> Page[CardRefund]:
    """Lists a top-up's refunds, newest first."""
    return await request.market.card_refunds.page(request.caller, id, request.page_request())


@get("/v1/topups/{id:str}/receipt")
async def get_topup_receipt(request: ApiRequest, id: FromPath[str]) -> TopUpReceipt:
    """The numbered receipt of a paid top-up."""
    return await request.market.topups.receipt(request.caller, id)


@get("/v1/topups/{id:str}/receipt/pdf", gives=["application/pdf"])
async def get_topup_receipt_pdf(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """The same as a PDF."""
    name, content = await request.market.topups.receipt_pdf(request.caller, id)
    return Response(content, media_type="application/pdf", headers=statement_headers(name))


@get("/v1/account/auto-topup")
async def get_auto_topup(request: ApiRequest) -> AutoTopUp:
    """The account's automatic top-up."""
    return await request.market.auto_topups.get(request.caller)


@put("/v1/account/auto-topup", takes=AutoTopUpRequest)
async def set_auto_topup(request: ApiRequest) -> AutoTopUp:
    """Turns it on, or changes its terms. If it has a `url`, a card must be saved there first."""
    asked = await request.read(AutoTopUpRequest)
    return await request.market.auto_topups.put(request.caller, asked, str(request.base_url))


@delete("/v1/account/auto-topup")
async def turn_off_auto_topup(request: ApiRequest) -> None:
    """Turns it off, and removes the saved card."""
    await request.market.auto_topups.turn_off(request.caller)


@post("/v1/account/refunds")
async def refund_wallet(request: ApiRequest) -> WalletRefund:
    """Sends all the account's unused money back to the cards that paid it."""
    return await request.market.card_refunds.refund_wallet(request.caller)


@post("/v1/stripe/events", public=True, status_code=200, takes=FOREIGN, reads=[_SIGNATURE])
async def receive_stripe_event(request: ApiRequest) -> None:
    """The endpoint for Stripe's webhooks. The signature stands in for a key."""
    body = await request.read_bytes(limits.STRIPE_EVENT_BYTES)
    await request.market.stripe_inbox.receive(body, request.header(b"stripe-signature"))


@post("/v1/reconciliations", status_code=200, reads=[_DAYS])
async def reconcile_books(request: ApiRequest) -> Reconciliation:
    """Compares the last days' books with Stripe, and posts what was missed. For the operator."""
    days = whole_number("days", request.query_params.get("days"), USUAL_DAYS)
    return await request.market.reconciler.reconcile(request.caller, days)


ROUTES = tagged(
    "Top-ups",
    get_payment_setup,
    create_topup,
    list_topups,
    get_topup,
    return_from_checkout,
    refund_topup,
    list_topup_refunds,
    get_topup_receipt,
    get_topup_receipt_pdf,
    get_auto_topup,
    set_auto_topup,
    turn_off_auto_topup,
    refund_wallet,
    receive_stripe_event,
    reconcile_books,
)
