"""Sellers' earnings, their accounts at Stripe, and payouts."""

from litestar import get, post
from litestar.params import FromPath
from msgspec.structs import replace

from piecework.server.http.openapi import IDEMPOTENCY_KEY, PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas.pages import Page
from piecework_schemas.payouts import (
    Earnings,
    ManualPayout,
    OnboardingLink,
    OnboardingRequest,
    Payout,
    PayoutAccount,
    PayoutItem,
    PayoutReturn,
    Run,
    RunRequest,
)

_ACCOUNT = query("account", "For the operator: the name of the seller.")
_ONCE = replace(IDEMPOTENCY_KEY, required=True)


@get("/v1/earnings", reads=[_ACCOUNT])
async def get_earnings(request: ApiRequest) -> Earnings:
    """What the account has earned: how much is waiting, and how much is payable."""
    account = request.query_params.get("account")
    return await request.market.payouts.books.earnings(request.caller, account)


@get("/v1/payout-account", reads=[_ACCOUNT])
async def get_payout_account(request: ApiRequest) -> PayoutAccount:
    """Asks Stripe whether the account can be paid."""
    account = request.query_params.get("account")
    return await request.market.payouts.accounts.status(request.caller, account)


@post("/v1/payout-account/links", takes=OnboardingRequest)
async def create_onboarding_link(request: ApiRequest) -> OnboardingLink:
    """Opens the seller's account at Stripe, once, and gives a fresh link to its form."""
    market, asked = request.market, await request.read(OnboardingRequest)
    home = market.settings.public_url or str(request.base_url)
    return await market.payouts.accounts.onboard(request.caller, asked, home)


@post("/v1/payout-runs", takes=RunRequest, status_code=200)
async def run_payouts(request: ApiRequest) -> Run:
    """Pays all who are due, or those named, through Stripe. For the operator."""
    return await request.market.payouts.runs.run(request.caller, await request.read(RunRequest))


@post("/v1/accounts/{name:str}/payouts", takes=ManualPayout, reads=[_ONCE])
async def record_payout(request: ApiRequest, name: FromPath[str]) -> Payout:
    """Books money that was paid to a seller outside the marketplace. For the operator."""
    payment, key = await request.read(ManualPayout), request.idempotency_key()
    return await request.market.payouts.record(request.caller, name, payment, key)


@post("/v1/payouts/{id:str}/returns", takes=PayoutReturn, reads=[_ONCE])
async def record_payout_return(request: ApiRequest, id: FromPath[str]) -> Payout:
    """Puts a manual payout that came back into earnings again. For the operator."""
    asked, key = await request.read(PayoutReturn), request.idempotency_key()
    return await request.market.payouts.record_return(request.caller, id, asked, key)


@get("/v1/payouts", reads=[_ACCOUNT, *PAGED])
async def list_payouts(request: ApiRequest) -> Page[Payout]:
    """Lists the account's payouts, newest first. The operator sees everyone's."""
    account = request.query_params.get("account")
    return await request.market.payouts.books.page(request.caller, account, request.page_request())


@get("/v1/payouts/{id:str}")
async def get_payout(request: ApiRequest, id: FromPath[str]) -> Payout:
    """One payout."""
    return await request.market.payouts.books.one(request.caller, id)


@get("/v1/payouts/{id:str}/items", reads=PAGED)
async def list_payout_items(request: ApiRequest, id: FromPath[str]) -> Page[PayoutItem]:
    """Lists what a payout is made of. The amounts add up to the payout's."""
    return await request.market.payouts.books.items(request.caller, id, request.page_request())


ROUTES = tagged(
    "Payouts",
    get_earnings,
    get_payout_account,
    create_onboarding_link,
    run_payouts,
    record_payout,
    record_payout_return,
    list_payouts,
    get_payout,
    list_payout_items,
)
