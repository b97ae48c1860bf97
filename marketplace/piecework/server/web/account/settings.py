"""The Settings pages: the account's own, and a member's password, email and second factor."""

import segno

from piecework.server.accounts import accounts, sessions
from piecework.server.web.auth_pages import CONFIRM
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, is_local, redirect, redirect_back, render_page
from piecework.server.web.routing import SECOND_FACTOR_SETUP, action, page
from piecework_schemas import wire
from piecework_schemas.accounts import AccountChange


@page("/account")
async def settings_page(request: WebRequest) -> View:
    return await render_page(
        request,
        "auth/settings.html",
        account=await request.market.accounts.own(request.caller),
        login=await request.market.login_changes.login_of(request.caller),
        is_trusted=request.current_session.is_trusted,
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
    changes, session = request.market.login_changes, request.current_session
    request.sign_in(await changes.change_password(session, old, new, request.sign_in_client))
    return redirect_back(request, "Your password is saved, and every other browser is signed out.")


@action("/account/email")
async def change_email(request: WebRequest) -> View:
    password, email = request.posted.verbatim("present"), request.posted["email"]
    changes, saved = request.market.login_changes, "Your email address is saved."
    if await changes.change_email(request.current_session, password, email, request.sign_in_client):
        return redirect_back(request, f"{saved} {CONFIRM}")
    return redirect_back(request, saved)


@action("/account/confirmation")
async def mail_confirmation(request: WebRequest) -> View:
    is_mailed = await request.market.login_changes.mail_confirmation(request.caller)
    return redirect_back(request, CONFIRM if is_mailed else "There is no address to confirm.")


@page("/confirm/{token:str}")
async def confirm_email(request: WebRequest, token: str) -> View:
    """Requires a session, so that a mail scanner cannot confirm the address."""
    await request.market.login_changes.confirm_email(request.caller, token)
    return redirect(request, "/account", "Your email address is confirmed.")


@page(SECOND_FACTOR_SETUP, "enrolling")
async def second_factor_page(request: WebRequest) -> View:
    market, session = request.market, request.current_session
    login = await market.login_changes.login_of(session.caller)
    if login.has_second_factor:
        return await render_page(
            request,
            "auth/second_factor.html",
            is_trusted=session.is_trusted,
            left=await market.login_changes.recovery_codes_left(session.caller),
            is_required=sessions.is_required(market.sign_in.second_factor_rule(), session.caller),
        )
    totp = market.sign_in.second_factors.offered_to(session)
    # Apps take a colon for the end of the issuer's name.
    issuer = market.shared.site.name.replace(":", " ")
    uri = totp.provisioning_uri(login.name, issuer_name=issuer)
    return await render_page(
        request,
        "auth/second_factor_setup.html",
        session=session,
        has_password=bool(login.password_hash),
        secret=totp.secret,
        qr_code=segno.make_qr(uri).svg_data_uri(scale=4, light="#fff"),
    )


@action(SECOND_FACTOR_SETUP, "enrolling")
async def add_second_factor(request: WebRequest) -> View:
    """The codes are rendered in this response, so that no URL or cookie ever holds them."""
    form, changes = request.posted, request.market.login_changes
    cookies, codes = await changes.add_second_factor(
        request.current_session, form.verbatim("present"), form["code"], request.sign_in_client
    )
    request.sign_in(cookies)
    onward = form["next"] if is_local(form["next"]) else "/account"
    return await render_page(request, "auth/recovery_codes.html", codes=codes, next=onward)


@action(f"{SECOND_FACTOR_SETUP}/recovery-codes")
async def renew_recovery_codes(request: WebRequest) -> View:
    form, changes = request.posted, request.market.login_changes
    codes = await changes.renew_recovery_codes(
        request.current_session, form.verbatim("present"), form["code"], request.sign_in_client
    )
    return await render_page(request, "auth/recovery_codes.html", codes=codes, next="/account")


@action(f"{SECOND_FACTOR_SETUP}/off")
async def remove_second_factor(request: WebRequest) -> View:
    form, changes = request.posted, request.market.login_changes
    cookies = await changes.remove_second_factor(
        request.current_session, form.verbatim("present"), form["code"], request.sign_in_client
    )
    request.sign_in(cookies)
    return redirect(request, "/account", "Two-factor authentication is off.")


ROUTES = (
    settings_page,
    change_settings,
    change_password,
    change_email,
    mail_confirmation,
    confirm_email,
    second_factor_page,
    add_second_factor,
    renew_recovery_codes,
    remove_second_factor,
)
