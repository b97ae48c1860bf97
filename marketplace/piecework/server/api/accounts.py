"""Routes for accounts, API keys, balances and sign-in links."""

from litestar import delete, get, patch, post, put
from litestar.params import FromPath

from piecework.server.accounts import accounts, keys
from piecework.server.files.unfunded_quota import ROW_BYTES
from piecework.server.http.openapi import IDEMPOTENCY_KEY, PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework_metering import ledger
from piecework_schemas.accounts import (
    ALL_SCOPES,
    Account,
    AccountChange,
    AccountRequest,
    Balance,
    CreditRequest,
    DebitRequest,
    Key,
    KeyRequest,
    NewAccount,
    NewKey,
    OwnKey,
    SignInLink,
    SignInLinkRequest,
    SignUp,
)
from piecework_schemas.pages import Page

_FILTERS = (
    query("name", "Only those whose name contains this."),
    query("waiting", "Only the sellers who wait to be admitted.", type="boolean"),
)


@post("/v1/accounts", takes=AccountRequest)
async def create_account(request: ApiRequest) -> NewAccount:
    """Opens an account, and shows its first key this once. For the operator."""
    market, asked = request.market, await request.read(AccountRequest)
    async with market.database.transaction() as connection:
        return await accounts.create(connection, request.caller, asked, market.clock.now())


@get("/v1/accounts", reads=[*_FILTERS, *PAGED])
async def list_accounts(request: ApiRequest) -> Page[Account]:
    """Lists all accounts, newest first. For the operator."""
    name, window = request.query_params.get("name", ""), request.window()
    async with request.market.database.connection() as connection:
        return await accounts.page(
            connection, request.caller, window, containing=name, waiting=request.flag("waiting")
        )


@get("/v1/accounts/{name:str}/balance")
async def get_account_balance(request: ApiRequest, name: FromPath[str]) -> Balance:
    """Any account's balance. For the operator."""
    currency = request.market.settings.currency
    async with request.market.database.snapshot() as connection:
        return (await accounts.with_balance(connection, request.caller, name, currency))[1]


@get("/v1/account")
async def get_own_account(request: ApiRequest) -> Account:
    """The account that the key belongs to."""
    async with request.market.database.connection() as connection:
        return await accounts.named(connection, request.caller.account_name)


@patch("/v1/account", takes=AccountChange)
async def change_own_account(request: ApiRequest) -> Account:
    """Sets the account's time zone, or the balance below which it is told."""
    asked = await request.read(AccountChange)
    async with request.market.cache.change() as change:
        return await accounts.adjust(change, request.caller, asked, request.market.clock.now())


@post("/v1/accounts/{name:str}/credits", takes=CreditRequest, reads=[IDEMPOTENCY_KEY])
async def grant_credit(request: ApiRequest, name: FromPath[str]) -> Balance:
    """Adds to an account's wallet. For the operator."""
    market, credit = request.market, await request.read(CreditRequest)
    async with market.database.transaction() as connection:
        account = await accounts.credit(
            connection, request.caller, name, credit, request.idempotency_key(), market.clock.now()
        )
        return await ledger.balance(connection, account.id, market.settings.currency)


@post("/v1/accounts/{name:str}/debits", takes=DebitRequest, reads=[IDEMPOTENCY_KEY])
async def take_back_credit(request: ApiRequest, name: FromPath[str]) -> Balance:
    """Takes credit that is neither spent nor held out of an account's wallet. For the operator."""
    market, debit = request.market, await request.read(DebitRequest)
    async with market.database.transaction() as connection:
        account = await accounts.debit(
            connection, request.caller, name, debit, request.idempotency_key(), market.clock.now()
        )
        return await ledger.balance(connection, account.id, market.settings.currency)


@get("/v1/balance")
async def get_balance(request: ApiRequest) -> Balance:
    """What the account can spend, what is held, and what it has earned."""
    market, caller = request.market, request.caller
    caller.require("read")
    async with market.database.connection() as connection:
        return await ledger.balance(connection, caller.account_id, market.settings.currency)


@post("/v1/keys", takes=KeyRequest)
async def create_key(request: ApiRequest) -> NewKey:
    """Makes a key, and shows it this once."""
    market, asked = request.market, await request.read(KeyRequest)
    await market.file_access.unfunded.require(request.caller.account_id, ROW_BYTES)
    async with market.cache.change() as change:
        return await keys.create(change, request.caller, asked, market.clock.now())


@get("/v1/keys", reads=PAGED)
async def list_keys(request: ApiRequest) -> Page[Key]:
    """Lists the account's live keys, newest first."""
    async with request.market.database.connection() as connection:
        now = request.market.clock.now()
        return await keys.page(connection, request.caller, request.window(), now)


@get("/v1/key")
async def get_own_key(request: ApiRequest) -> OwnKey:
    """The id, the scopes and any budget of the key that asks. It needs no scope."""
    caller = request.caller
    scopes = tuple(scope for scope in ALL_SCOPES if scope in caller.scopes)
    return OwnKey(caller.key_id, scopes, caller.budget)


@delete("/v1/keys/{id:str}")
async def revoke_key(request: ApiRequest, id: FromPath[str]) -> None:
    """Revokes a key, its sessions and, unless it or a key it made asks, its keys and webhooks."""
    async with request.market.cache.change() as change:
        await keys.revoke(change, request.caller, id, request.market.clock.now())


@post("/v1/sign-in-links", takes=SignInLinkRequest)
async def create_sign_in_link(request: ApiRequest) -> SignInLink:
    """Makes a one-time link to the web app. It is how the operator resets a password."""
    asked = await request.read(SignInLinkRequest)
    sign_in = request.market.sign_in
    return await sign_in.link_for(request.caller, asked.account, str(request.base_url))


@get("/v1/sign-up")
async def get_sign_up(request: ApiRequest) -> SignUp:
    """Whether anyone may open an account in the web app."""
    return SignUp(await request.market.sign_in.is_sign_up_open())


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
        grant_credit,
        take_back_credit,
        get_balance,
        create_key,
        list_keys,
        get_own_key,
        revoke_key,
    ),
    *tagged("Signing in", create_sign_in_link, get_sign_up, set_sign_up),
)
