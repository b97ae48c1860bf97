"""Signing up, in and out, and an account's own settings."""

from piecework.server.market import accounts
from piecework.server.signin.reception import Cookies
from piecework.server.signin.sessions import Session
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, go_to, show
from piecework.server.web.visits import Visit
from piecework_schemas import wire
from piecework_schemas.accounts import AccountChange
from piecework_schemas.errors import Unauthenticated

_CONFIRM = "To confirm your email address, open the link that is on its way to it."


@page("/sign-in", "anyone")
async def sign_in_page(visit: Visit) -> View:
    is_open = await visit.market.reception.is_sign_up_open()
    return await show(visit, "entrance/sign_in.html", is_open=is_open)


@action("/sign-in", "anyone")
async def sign_in(visit: Visit) -> View:
    form, reception = visit.posted, visit.market.reception
    password = form.verbatim("password")
    cookies = await reception.sign_in(form["name"], password, visit.password_sender)
    return await _enter(visit, cookies, form["next"] or "/home")


@page("/sign-in/{token:str}", "anyone")
async def link_page(visit: Visit, token: str) -> View:
    """A link that a stranger's page opened must not put the visitor in the stranger's account."""
    if not visit.session_found and visit.header(b"sec-fetch-site") in (None, "none"):
        return await _follow_link(visit, token)
    link = await visit.market.reception.find_link(token, "sign_in", "reset")
    return await show(visit, "entrance/link.html", name=link.name)


@action("/sign-in/{token:str}", "anyone")
async def follow_link(visit: Visit, token: str) -> View:
    return await _follow_link(visit, token)


@page("/sign-up", "anyone")
async def sign_up_page(visit: Visit) -> View:
    is_open = await visit.market.reception.is_sign_up_open()
    return await show(visit, "entrance/sign_up.html", is_open=is_open)


@action("/sign-up", "anyone")
async def sign_up(visit: Visit) -> View:
    form = visit.posted
    cookies = await visit.market.reception.sign_up(
        form["name"], form.verbatim("password"), form["email"], visit.address
    )
    is_mailed = form["email"] and visit.market.settings.smtp_url
    note = f"Your account is ready. {_CONFIRM}" if is_mailed else "Your account is ready."
    return await _enter(visit, cookies, form["next"] or "/home", note)


@action("/sign-out", "anyone")
async def sign_out(visit: Visit) -> View:
    await visit.end_session()
    return go_to(visit, "/", "You have signed out.")


@page("/reset", "anyone")
async def forgotten_page(visit: Visit) -> View:
    can_mail = bool(visit.market.settings.smtp_url)
    return await show(visit, "entrance/forgotten.html", can_mail=can_mail)


@action("/reset", "anyone")
async def mail_reset_link(visit: Visit) -> View:
    await visit.market.reception.mail_reset_link(visit.posted["name"], visit.address)
    note = "If that account has a confirmed email address, a link is on its way."
    return go_to(visit, "/sign-in", note)


@page("/reset/{token:str}", "anyone")
async def reset_page(visit: Visit, token: str) -> View:
    """Looking does not use the link up, since mail scanners look too."""
    link = await visit.market.reception.find_link(token, "reset")
    return await show(visit, "entrance/reset.html", name=link.name)


@action("/reset/{token:str}", "anyone")
async def reset_password(visit: Visit, token: str) -> View:
    fresh = await visit.market.reception.reset_password(token, visit.posted.verbatim("password"))
    return await _enter(visit, fresh, "/home", "Your password is changed.")


@page("/confirm/{token:str}")
async def confirm_email(visit: Visit, token: str) -> View:
    """A mail scanner has no session, and so does not get this far."""
    await visit.market.reception.confirm_email(visit.caller, token)
    return go_to(visit, "/account", "Your email address is confirmed.")


@page("/account")
async def settings_page(visit: Visit) -> View:
    name = visit.caller.account_name
    async with visit.market.database.connection() as connection:
        account = await accounts.named(connection, name)
    return await show(
        visit,
        "entrance/settings.html",
        account=account,
        login=await visit.market.reception.login_of(name),
        is_trusted=_session(visit).is_trusted,
        can_mail=bool(visit.market.settings.smtp_url),
        zones=accounts.time_zones(),
    )


@action("/account")
async def change_settings(visit: Visit) -> View:
    form = visit.posted
    given = {"time_zone": form["time_zone"], "low_balance": form["low_balance"] or None}
    async with visit.market.mirror.change() as change:
        asked = wire.convert(given, AccountChange)
        await accounts.adjust(change, visit.caller, asked, visit.market.clock.now())
    return go_back(visit, "Your settings are saved.")


@action("/account/password")
async def change_password(visit: Visit) -> View:
    old, new = visit.posted.verbatim("present"), visit.posted.verbatim("password")
    reception = visit.market.reception
    visit.sign_in(await reception.change_password(_session(visit), old, new, visit.password_sender))
    return go_back(visit, "Your password is saved, and every other browser is signed out.")


@action("/account/email")
async def change_email(visit: Visit) -> View:
    password, email = visit.posted.verbatim("present"), visit.posted["email"]
    reception, saved = visit.market.reception, "Your email address is saved."
    if await reception.change_email(_session(visit), password, email, visit.password_sender):
        return go_back(visit, f"{saved} {_CONFIRM}")
    return go_back(visit, saved)


@action("/account/confirmation")
async def mail_confirmation(visit: Visit) -> View:
    is_mailed = await visit.market.reception.mail_confirmation(visit.caller)
    return go_back(visit, _CONFIRM if is_mailed else "There is no address to confirm.")


async def _follow_link(visit: Visit, token: str) -> View:
    link = await visit.market.reception.find_link(token, "sign_in", "reset")
    fresh, note = await visit.market.reception.follow_link(link), "You are signed in."
    if link.purpose == "reset":
        note += " To come back without a link, choose a password in Settings."
    return await _enter(visit, fresh, "/home", note)


async def _enter(visit: Visit, cookies: Cookies, path: str, note: str | None = None) -> View:
    await visit.end_session()
    visit.sign_in(cookies)
    return go_to(visit, path, note)


def _session(visit: Visit) -> Session:
    if not visit.session_found:
        raise Unauthenticated("Sign in first.")
    return visit.session_found


ROUTES = (
    sign_in_page,
    sign_in,
    link_page,
    follow_link,
    sign_up_page,
    sign_up,
    sign_out,
    forgotten_page,
    mail_reset_link,
    reset_page,
    reset_password,
    settings_page,
    change_settings,
    change_password,
    change_email,
    mail_confirmation,
    confirm_email,
)
