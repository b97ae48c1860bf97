"""The settings that every server shares, and their latest changes."""

from piecework.server.db.pagination import PageRequest
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import shared_settings, wire
from piecework_schemas.shared_settings import SettingsChange, as_texts, from_texts

_NEWEST = PageRequest(None, 20)


@page("/operate/settings", "operator")
async def shared_settings_page(request: WebRequest) -> View:
    changes = await request.market.moderation.decisions(
        request.caller, _NEWEST, action="change_setting"
    )
    return await render_page(
        request,
        "operating/settings.html",
        values=as_texts(request.market.shared.current),
        descriptions=shared_settings.descriptions(),
        choices=shared_settings.choices(),
        changes=changes.items,
    )


@action("/operate/settings/{name:str}", "operator")
async def change_setting(request: WebRequest, name: str) -> View:
    """One setting at a time, so that an old page cannot undo a change to another."""
    given = from_texts({name: request.posted[name]}) | {"reason": request.posted["reason"]}
    asked = wire.convert(given, SettingsChange)
    await request.market.shared.change(request.caller, asked)
    return redirect_back(request, "The setting is changed on every server.")


ROUTES = (shared_settings_page, change_setting)
