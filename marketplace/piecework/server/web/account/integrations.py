"""Pages for API keys, connected apps and webhook endpoints."""

from datetime import date, datetime
from typing import get_args

from msgspec import UNSET
from msgspec.structs import replace

from piecework.server.db.pagination import PageRequest
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_metering.statements.periods import day_at, start_of
from piecework_schemas import limits
from piecework_schemas.accounts import Budget, Key, KeyChange, KeyRequest
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.webhooks import EventType, WebhookRequest

_KEYS = 25
_ALL = PageRequest(None, limits.WEBHOOKS_PER_ACCOUNT)
_DELIVERIES = 50


@page("/keys")
async def keys_page(request: WebRequest) -> View:
    found = await request.market.keys.page(request.caller, request.page_of(_KEYS))
    return await render_page(request, "account/keys.html", keys=found)


@action("/keys")
async def create_key(request: WebRequest) -> View:
    """The secret is rendered in this response, so that no URL or cookie ever holds it."""
    asked = _key_request(request)
    key = await request.market.keys.create(request.caller, asked)
    return await render_page(request, "account/new_key.html", key=key, asked=asked)


@page("/keys/{id:str}/edit")
async def key_page(request: WebRequest, id: str) -> View:
    key = await request.market.keys.get(request.caller, id)
    return await render_page(
        request, "account/key.html", key=key, expiry_day=_expiry_day(request, key)
    )


@action("/keys/{id:str}/edit")
async def edit_key(request: WebRequest, id: str) -> View:
    """An expiry whose day was left alone keeps its time of day."""
    form, key = request.posted, await request.market.keys.get(request.caller, id)
    is_same_day = form["expires_at"] == _expiry_day(request, key)
    asked = replace(
        form.read(KeyChange, "name"),
        budget=_budget(form),
        expires_at=UNSET if is_same_day else _expiry(request),
    )
    await request.market.keys.edit(request.caller, id, asked)
    return redirect(request, "/keys", "Your changes are saved.")


@action("/keys/{id:str}/revoke")
async def revoke_key(request: WebRequest, id: str) -> View:
    others = await request.market.keys.revoke(request.caller, id)
    if id == request.caller.source_key_id:
        return redirect(
            request, "/sign-in", "The key is revoked, and so is the session that it began."
        )
    also = f", with {others} more that it made" if others else ""
    return redirect_back(request, f"The key is revoked{also}. Tasks that it has started run on.")


def _key_request(request: WebRequest) -> KeyRequest:
    form = request.posted
    if not (scopes := form.all("scopes")):
        raise InvalidRequest("Tick at least one thing that the key may do.")
    asked = form.read(KeyRequest, "name", scopes=scopes)
    return replace(asked, budget=_budget(form), expires_at=_expiry(request))


def _budget(form: Form) -> Budget | None:
    return form.read(Budget, "amount", "period") if form["amount"] else None


def _expiry(request: WebRequest) -> datetime | None:
    if not (day := request.posted["expires_at"]):
        return None
    try:
        return start_of(date.fromisoformat(day), request.caller.time_zone)
    except (ValueError, OverflowError):
        raise InvalidRequest("expires_at: write a date, such as 2030-01-31.") from None


def _expiry_day(request: WebRequest, key: Key) -> str:
    return str(day_at(key.expires_at, request.caller.time_zone)) if key.expires_at else ""


@page("/keys/webhooks")
async def webhooks_page(request: WebRequest) -> View:
    found = await request.market.webhooks.endpoints.page(request.caller, _ALL)
    return await render_page(
        request, "account/webhooks.html", webhooks=found.items, events=get_args(EventType)
    )


@action("/keys/webhooks")
async def add_webhook(request: WebRequest) -> View:
    asked = request.posted.read(WebhookRequest, "url", events=request.posted.all("events") or None)
    webhook = await request.market.webhooks.endpoints.add(request.caller, asked)
    return await render_page(request, "account/new_webhook.html", webhook=webhook)


@page("/keys/webhooks/{id:str}")
async def deliveries_page(request: WebRequest, id: str) -> View:
    endpoints = request.market.webhooks.endpoints
    found = await endpoints.page(request.caller, _ALL)
    deliveries = await endpoints.deliveries(request.caller, id, request.page_of(_DELIVERIES))
    webhook = next(each for each in found.items if each.id == id)
    return await render_page(
        request, "account/deliveries.html", webhook=webhook, deliveries=deliveries
    )


@action("/keys/webhooks/{id:str}/delete")
async def delete_webhook(request: WebRequest, id: str) -> View:
    await request.market.webhooks.endpoints.remove(request.caller, id)
    return redirect(request, "/keys/webhooks", "The webhook is deleted.")


ROUTES = (
    keys_page,
    create_key,
    key_page,
    edit_key,
    revoke_key,
    webhooks_page,
    add_webhook,
    deliveries_page,
    delete_webhook,
)
