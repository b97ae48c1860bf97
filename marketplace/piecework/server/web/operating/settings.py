"""The settings that every server shares, and their latest changes."""

from piecework.server.market import oversight
from piecework.server.store.paging import Window
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, show
from piecework.server.web.visits import Visit
from piecework_schemas import shared_settings, wire
from piecework_schemas.shared_settings import SettingsChange, as_texts, from_texts

_NEWEST = Window(None, 20)


@page("/operate/settings", "operator")
async def shared_settings_page(visit: Visit) -> View:
    async with visit.market.database.connection() as connection:
        changes = await oversight.decided(
            connection, visit.caller, _NEWEST, action="change_setting"
        )
    return await show(
        visit,
        "operating/settings.html",
        values=as_texts(visit.market.shared.current),
        descriptions=shared_settings.descriptions(),
        choices=shared_settings.choices(),
        changes=changes.items,
    )


@action("/operate/settings/{name:str}", "operator")
async def change_setting(visit: Visit, name: str) -> View:
    """One setting at a time, so that an old page cannot undo a change to another."""
    given = from_texts({name: visit.posted[name]}) | {"reason": visit.posted["reason"]}
    asked = wire.convert(given, SettingsChange)
    async with oversight.sitting(visit.market, visit.caller) as sitting:
        await visit.market.shared.change(sitting, asked)
    return go_back(visit, "The setting is changed on every server.")


ROUTES = (shared_settings_page, change_setting)
