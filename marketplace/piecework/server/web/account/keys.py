"""API keys, with their scopes and budgets."""

from piecework.server.files.unfunded import ROW_BYTES
from piecework.server.market import keys
from piecework.server.web.forms import Form
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, go_to, show
from piecework.server.web.visits import Visit
from piecework_schemas.accounts import Budget, KeyRequest
from piecework_schemas.errors import InvalidRequest

_KEYS = 25


@page("/keys")
async def keys_page(visit: Visit) -> View:
    async with visit.market.database.connection() as connection:
        now = visit.market.clock.now()
        found = await keys.page(connection, visit.caller, visit.page_of(_KEYS), now)
    return await show(visit, "account/keys.html", keys=found)


@action("/keys")
async def create_key(visit: Visit) -> View:
    """The secret is in the answer itself, so that no address and no cookie ever holds it."""
    asked = _key_request(visit.posted)
    await visit.market.locker.unfunded.require(visit.caller.account_id, ROW_BYTES)
    async with visit.market.mirror.change() as change:
        key = await keys.create(change, visit.caller, asked, visit.market.clock.now())
    return await show(visit, "account/new_key.html", key=key, asked=asked)


@action("/keys/{id:str}/revoke")
async def revoke_key(visit: Visit, id: str) -> View:
    async with visit.market.mirror.change() as change:
        others = await keys.revoke(change, visit.caller, id, visit.market.clock.now())
    if id == visit.caller.source_key_id:
        return go_to(visit, "/sign-in", "The key is revoked, and so is the session that it began.")
    also = f", with {others} more that it made" if others else ""
    return go_back(visit, f"The key is revoked{also}. Tasks that it has started run on.")


def _key_request(form: Form) -> KeyRequest:
    if not (scopes := form.all("scopes")):
        raise InvalidRequest("Tick at least one thing that the key may do.")
    budget = form.read(Budget, "amount", "period") if form["amount"] else None
    return form.read(KeyRequest, "name", scopes=scopes, budget=budget)


ROUTES = (keys_page, create_key, revoke_key)
