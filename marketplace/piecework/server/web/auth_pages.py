"""Pages for sign-up, sign-in, sign-out, password resets and an account's own settings."""

from piecework.server.accounts import accounts
from piecework.server.accounts.sessions import Session
from piecework.server.accounts.sign_in import Cookies
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import wire
from piecework_schemas.accounts import AccountChange
from piecework_schemas.errors import Unauthenticated

_CONFIRM = "To confirm your email address, open the link that is on its way to it."


@page("/sign-in", "anyone")
async def sign_in_page(request: WebRequest) -> View:
    """A visitor who has meanwhile signed in by a link can reload this, and go on to an app."""
    if request.user and (onward := request.query_params.get("next", "")).startswith("/oauth/"):
        return redirect(request, onward)
    is_open = await request.market.sign_in.is_sign_up_open()
    return await render_page(request, "auth/sign_in.html", is_open=is_open)


@action("/sign-in", "anyone")
async def sign_in(request: WebRequest) -> View:
    form, sign_in = request.posted, request.market.sign_in
    password = form.verbatim("password")
    cookies = await sign_in.sign_in(form["name"], password, request.sign_in_client)
    return await _start_session(request, cookies, form["next"] or "/home")


@page("/sign-in/{token:str}", "anyone")
async def link_page(request: WebRequest, token: str) -> View:
    """Prevents login CSRF: a link that another site opened must be confirmed with a click."""
    if not request.login_session and request.header(b"sec-fetch-site") in (None, "none"):
        return await _follow_link(request, token)
    link = await request.market.sign_in.find_link(token, "sign_in", "reset")
    return await render_page(request, "auth/link.html", name=link.name)


@action("/sign-in/{token:str}", "anyone")
async def follow_link(request: WebRequest, token: str) -> View:
    return await _follow_link(request, token)


@page("/sign-up", "anyone")
async def sign_up_page(request: WebRequest) -> View:
    is_open = await request.market.sign_in.is_sign_up_open()
    return await render_page(request, "auth/sign_up.html", is_open=is_open)


@action("/sign-up", "anyone")
async def sign_up(request: WebRequest) -> View:
    form = request.posted
    cookies = await request.market.sign_in.sign_up(
        form["name"],
        form.verbatim("password"),
        form["email"],
        request.address,
        form.whole_number("terms_version"),
    )
    is_mailed = form["email"] and request.market.settings.smtp_url
    note = f"Your account is ready. {_CONFIRM}" if is_mailed else "Your account is ready."
    return await _start_session(request, cookies, form["next"] or "/home", note)


@action("/sign-out", "anyone")
async def sign_out(request: WebRequest) -> View:
    await request.end_session()
    return redirect(request, "/", "You have signed out.")


@page("/reset", "anyone")
async def forgotten_page(request: WebRequest) -> View:
    can_mail = bool(request.market.settings.smtp_url)
    return await render_page(request, "auth/forgotten.html", can_mail=can_mail)


@action("/reset", "anyone")
async def mail_reset_link(request: WebRequest) -> View:
    await request.market.sign_in.mail_reset_link(request.posted["name"], request.address)
    note = "If that account has a confirmed email address, a link is on its way."
    return redirect(request, "/sign-in", note)


@page("/reset/{token:str}", "anyone")
async def reset_page(request: WebRequest, token: str) -> View:
    """Opening the link does not use it up, because mail scanners open links too."""
    link = await request.market.sign_in.find_link(token, "reset")
    return await render_page(request, "auth/reset.html", name=link.name)


@action("/reset/{token:str}", "anyone")
async def reset_password(request: WebRequest, token: str) -> View:
    fresh = await request.market.sign_in.reset_password(token, request.posted.verbatim("password"))
    return await _start_session(request, fresh, "/home", "Your password is changed.")


@page("/confirm/{token:str}")
async def confirm_email(request: WebRequest, token: str) -> View:
    """Requires a session, so that a mail scanner cannot confirm the address."""
    await request.market.sign_in.confirm_email(request.caller, token)
    return redirect(request, "/account", "Your email address is confirmed.")


@page("/account")
async def settings_page(request: WebRequest) -> View:
    name = request.caller.account_name
    account = await request.market.accounts.own(request.caller)
    return await render_page(
        request,
        "auth/settings.html",
        account=account,
        login=await request.market.sign_in.login_of(name),
        is_trusted=_session(request).is_trusted,
        can_mail=bool(request.market.settings.smtp_url),
        zones=accounts.time_zones(),
    )


@action("/account")
async def change_settings(request: WebRequest) -> View:
    form = request.posted
    given = {"time_zone": form["time_zone"], "low_balance": form["low_balance"] or None}
    await request.market.accounts.update(request.caller, wire.convert(given, AccountChange))
    return redirect_back(request, "Your settings are saved.")


@action("/account/password")
async def change_password(request: WebRequest) -> View:
    old, new = request.posted.verbatim("present"), request.posted.verbatim("password")
    sign_in = request.market.sign_in
    request.sign_in(
        await sign_in.change_password(_session(request), old, new, request.sign_in_client)
    )
    return redirect_back(request, "Your password is saved, and every other browser is signed out.")


@action("/account/email")
async def change_email(request: WebRequest) -> View:
    password, email = request.posted.verbatim("present"), request.posted["email"]
    sign_in, saved = request.market.sign_in, "Your email address is saved."
    if await sign_in.change_email(_session(request), password, email, request.sign_in_client):
        return redirect_back(request, f"{saved} {_CONFIRM}")
    return redirect_back(request, saved)


@action("/account/confirmation")
async def mail_confirmation(request: WebRequest) -> View:
    is_mailed = await request.market.sign_in.mail_confirmation(request.caller)
    return redirect_back(request, _CONFIRM if is_mailed else "There is no address to confirm.")


async def _follow_link(request: WebRequest, token: str) -> View:
    link = await request.market.sign_in.find_link(token, "sign_in", "reset")
    fresh, note = await request.market.sign_in.follow_link(link), "You are signed in."
    if link.purpose == "reset":
        note += " To come back without a link, choose a password in Settings."
    return await _start_session(request, fresh, "/home", note)


async def _start_session(
    request: WebRequest, cookies: Cookies, path: str, note: str | None = None
) -> View:
    await request.end_session()
    request.sign_in(cookies)
    return redirect(request, path, note)


def _session(request: WebRequest) -> Session:
    if not request.login_session:
        raise Unauthenticated("Sign in first.")
    return request.login_session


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
