"""Finding and opening accounts, and who may sign up."""

from piecework.server.market import accounts
from piecework.server.store.paging import Window
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, show
from piecework.server.web.visits import Visit
from piecework_schemas.accounts import AccountRequest

_ACCOUNTS = 25
_SELLERS = Window(None, 10)


@page("/operate/accounts", "operator")
async def accounts_page(visit: Visit) -> View:
    caller, window = visit.caller, visit.page_of(_ACCOUNTS)
    words, only_waiting = visit.query_params.get("name", ""), "waiting" in visit.query_params
    async with visit.market.database.connection() as connection:
        waiting = await accounts.page(connection, caller, _SELLERS, waiting=True)
        found = await accounts.page(
            connection, caller, window, containing=words, waiting=only_waiting
        )
    return await show(
        visit,
        "operating/accounts.html",
        waiting=waiting,
        accounts=found,
        words=words,
        only_waiting=only_waiting,
        is_open=await visit.market.reception.is_sign_up_open(),
    )


@action("/operate/accounts", "operator")
async def open_account(visit: Visit) -> View:
    market = visit.market
    asked = visit.posted.read(AccountRequest, "name", admitted="admitted" in visit.posted)
    async with market.database.transaction() as connection:
        account = await accounts.create(connection, visit.caller, asked, market.clock.now())
    link = await market.reception.link_for(visit.caller, account.name, visit.origin)
    return await show(visit, "operating/way_in.html", link=link, api_key=account.api_key)


@action("/operate/sign-up", "operator")
async def set_sign_up(visit: Visit) -> View:
    is_open = "open" in visit.posted
    await visit.market.reception.set_sign_up(visit.caller, is_open=is_open)
    return go_back(visit, "Sign-up is open." if is_open else "Sign-up is closed.")


ROUTES = (accounts_page, open_account, set_sign_up)
