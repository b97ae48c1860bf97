"""Routes for accounts, their members, API keys, balances and sign-in links."""

from typing import cast

from litestar import Response, delete, get, patch, post, put
from litestar.params import FromPath

from piecework.server.http.openapi import IDEMPOTENCY_KEY, PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import export_response
from piecework_schemas import wire
from piecework_schemas.accounts import (
    ALL_SCOPES,
    Account,
    AccountChange,
    AccountRequest,
    Balance,
    BillingDetails,
    ClosingCheck,
    ClosingRequest,
    CreditRequest,
    DebitRequest,
    Key,
    KeyChange,
    KeyRequest,
    NewAccount,
    NewKey,
    OwnKey,
    SignInLink,
    SignInLinkRequest,
    SignUp,
    SignUpRequest,
)
from piecework_schemas.members import Member
from piecework_schemas.pages import Page

_FORFEIT = query("forfeit", "The most money, credit and earnings to give up. By default, none.")
_FILTERS = (
    query("name", "Only those whose name contains this."),
    query("waiting", "Only the sellers who wait to be admitted.", type="boolean"),
)


@post("/v1/accounts", takes=AccountRequest)
async def create_account(request: ApiRequest) -> NewAccount:
    """Opens an account, and shows its first key this once. For the operator."""
    return await request.market.accounts.create(request.caller, await request.read(AccountRequest))


@get("/v1/accounts", reads=[*_FILTERS, *PAGED])
async def list_accounts(request: ApiRequest) -> Page[Account]:
    """Lists all accounts, newest first. For the operator."""
    name, window = request.query_params.get("name", ""), request.page_request()
    return await request.market.accounts.page(
        request.caller, window, containing=name, waiting=request.flag("waiting")
    )


@get("/v1/accounts/{name:str}/balance")
async def get_account_balance(request: ApiRequest, name: FromPath[str]) -> Balance:
    """Any account's balance. For the operator."""
    return (await request.market.accounts.with_balance(request.caller, name))[1]


@get("/v1/account")
async def get_own_account(request: ApiRequest) -> Account:
    """The account that the key belongs to."""
    return await request.market.accounts.own(request.caller)


@patch("/v1/account", takes=AccountChange)
async def change_own_account(request: ApiRequest) -> Account:
    """Sets the account's time zone, its low balance, or the defaults of its tasks."""
    return await request.market.accounts.update(request.caller, await request.read(AccountChange))


@get("/v1/account/billing")
async def get_billing_details(request: ApiRequest) -> BillingDetails:
    """The name, address and tax id on the account's receipts and statements."""
    return await request.market.billing_details.get(request.caller)


@put("/v1/account/billing", takes=BillingDetails)
async def set_billing_details(request: ApiRequest) -> BillingDetails:
    """Replaces them. Receipts that are issued and statements that are closed stay as they are."""
    return await request.market.billing_details.put(
        request.caller, await request.read(BillingDetails)
    )


@get("/v1/account/export", gives=["application/zip"])
async def export_account(request: ApiRequest) -> Response[bytes]:
    """All the account's data and files, without its secrets, as a ZIP archive."""
    return cast("Response[bytes]", export_response(request))


@get("/v1/account/closing")
async def check_closing(request: ApiRequest) -> ClosingCheck:
    """What stands in the way of closing the account, and what closing would give up."""
    return await request.market.closings.check(request.caller)


@delete("/v1/account", reads=[_FORFEIT])
async def close_account(request: ApiRequest) -> None:
    """Closes the account for good, and erases its data. Refused if anyone would lose money."""
    given = {"forfeit": request.query_params.get("forfeit") or "0"}
    await request.market.closings.close(request.caller, wire.convert(given, ClosingRequest).forfeit)


@post("/v1/accounts/{name:str}/credits", takes=CreditRequest, reads=[IDEMPOTENCY_KEY])
async def grant_credit(request: ApiRequest, name: FromPath[str]) -> Balance:
    """Adds to an account's wallet. For the operator."""
    credit, key = await request.read(CreditRequest), request.idempotency_key()
    return await request.market.accounts.change_credit(request.caller, name, credit, key)


@post("/v1/accounts/{name:str}/debits", takes=DebitRequest, reads=[IDEMPOTENCY_KEY])
async def take_back_credit(request: ApiRequest, name: FromPath[str]) -> Balance:
    """Takes credit that is neither spent nor held out of an account's wallet. For the operator."""
    debit, key = await request.read(DebitRequest), request.idempotency_key()
    return await request.market.accounts.change_credit(request.caller, name, debit, key)


@get("/v1/balance")
async def get_balance(request: ApiRequest) -> Balance:
    """What the account can spend, what is held, and what it has earned."""
    return await request.market.accounts.own_balance(request.caller)


@post("/v1/keys", takes=KeyRequest)
async def create_key(request: ApiRequest) -> NewKey:
    """Makes a key, and shows it this once."""
    return await request.market.keys.create(request.caller, await request.read(KeyRequest))


@get("/v1/keys", reads=PAGED)
async def list_keys(request: ApiRequest) -> Page[Key]:
    """Lists the account's live keys and connected apps, newest first."""
    return await request.market.keys.page(request.caller, request.page_request())


@get("/v1/key")
async def get_own_key(request: ApiRequest) -> OwnKey:
    """The id, the scopes and any budget of the key that asks. It needs no scope."""
    caller = request.caller
    scopes = tuple(scope for scope in ALL_SCOPES if scope in caller.scopes)
    return OwnKey(caller.key_id, scopes, caller.budget, caller.expires_at)


@patch("/v1/keys/{id:str}", takes=KeyChange)
async def edit_key(request: ApiRequest, id: FromPath[str]) -> Key:
    """Changes the name, the budget or the expiry of a key or a connected app."""
    return await request.market.keys.edit(request.caller, id, await request.read(KeyChange))


@delete("/v1/keys/{id:str}")
async def revoke_key(request: ApiRequest, id: FromPath[str]) -> None:
    """Revokes a key, its sessions and, unless it or a key it made asks, its keys and webhooks."""
    await request.market.keys.revoke(request.caller, id)


@get("/v1/members", reads=[query("account", "Another account's, for the operator."), *PAGED])
async def list_members(request: ApiRequest) -> Page[Member]:
    """Lists the account's members, newest first. They are invited in the web app."""
    account, window = request.query_params.get("account"), request.page_request()
    return await request.market.members.page(request.caller, window, account)


@delete("/v1/members/{id:str}")
async def remove_member(request: ApiRequest, id: FromPath[str]) -> None:
    """Removes a member who is not an owner, with their sessions, keys, apps and webhooks."""
    await request.market.members.remove(request.caller, id)


@delete("/v1/members/{id:str}/second-factor")
async def reset_second_factor(request: ApiRequest, id: FromPath[str]) -> None:
    """Turns a member's two-factor authentication off, and signs them out. For the operator."""
    await request.market.members.reset_second_factor(request.caller, id)


@post("/v1/sign-in-links", takes=SignInLinkRequest)
async def create_sign_in_link(request: ApiRequest) -> SignInLink:
    """Makes a one-time link to the web app. It is how the operator resets a password."""
    asked = await request.read(SignInLinkRequest)
    caller, name = request.caller, asked.account
    if asked.member:
        name = f"{name or caller.account_name}/{asked.member}"
    return await request.market.sign_in.link_for(caller, name, str(request.base_url))


@get("/v1/sign-up")
async def get_sign_up(request: ApiRequest) -> SignUp:
    """Whether anyone may open an account in the web app."""
    return SignUp(await request.market.sign_in.is_sign_up_open())


@post("/v1/sign-up", public=True, takes=SignUpRequest)
async def sign_up(request: ApiRequest) -> NewAccount:
    """Opens an account with no credit, and shows its first key this once, if sign-up is open."""
    asked = await request.read(SignUpRequest)
    return await request.market.sign_in.sign_up_for_key(
        asked.name, request.address, asked.terms_version
    )


@put("/v1/sign-up", takes=SignUp)
async def set_sign_up(request: ApiRequest) -> SignUp:
    """Opens or closes sign-up. For the operator."""
    asked = await request.read(SignUp)
    await request.market.sign_in.set_sign_up(request.caller, is_open=asked.open)
    return asked


ROUTES = (
    *tagged(
        "Accounts and keys",
        create_account,
        list_accounts,
        get_account_balance,
        get_own_account,
        change_own_account,
        get_billing_details,
        set_billing_details,
        export_account,
        check_closing,
        close_account,
        grant_credit,
        take_back_credit,
        get_balance,
        create_key,
        list_keys,
        get_own_key,
        edit_key,
        revoke_key,
    ),
    *tagged("Members", list_members, remove_member, reset_second_factor),
    *tagged("Signing in", create_sign_in_link, get_sign_up, sign_up, set_sign_up),
)
