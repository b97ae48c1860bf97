"""The forms for an account's task defaults, and for blocking a seller."""

from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back
from piecework.server.web.routing import action
from piecework_schemas import wire
from piecework_schemas.accounts import AccountChange


@action("/account/defaults")
async def change_defaults(request: WebRequest) -> View:
    form = request.posted
    given: dict[str, object] = {name: form[name] or None for name in ("prefer", "max_price")}
    if given["prefer"] == "weights":
        # Weights can be set only through the API, and the form leaves them as they are.
        del given["prefer"]
    await _update(request, given | {"deny": form["deny"].replace(",", " ").split()})
    return redirect_back(request, "Your defaults are saved.")


@action("/account/blocked/{name:str}")
async def block_seller(request: WebRequest, name: str) -> View:
    account = await request.market.accounts.own(request.caller)
    await _update(request, {"deny": [*account.deny, name]})
    return redirect_back(request, f"{name} is blocked. You can take that back in Settings.")


async def _update(request: WebRequest, given: dict[str, object]) -> None:
    await request.market.accounts.update(request.caller, wire.convert(given, AccountChange))


ROUTES = (change_defaults, block_seller)
