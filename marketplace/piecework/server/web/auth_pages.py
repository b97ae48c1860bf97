"""Pages for sign-up, sign-in, its second factor, sign-out and password resets."""

from piecework.server.accounts.sessions import Purpose
from piecework.server.accounts.sign_in import Cookies
from piecework.server.web import drafts
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, is_local, redirect, render_page
from piecework.server.web.routing import action, ask_to_sign_in, page, render_form_again
from piecework_schemas import limits

CONFIRM = "To confirm your email address, open the link that is on its way to it."


@page("/sign-in", "anyone")
async def sign_in_page(request: WebRequest) -> View:
    """A visitor who has meanwhile signed in by a link can reload this, and go on to an app."""
    onward = request.query_params.get("next", "")
    if request.user and onward.startswith("/oauth/"):
        return redirect(request, onward)
    is_open = await request.market.sign_in.is_sign_up_open()
    return await render_page(request, "auth/sign_in.html", is_open=is_open, next=onward, draft="")


@action("/sign-in", "anyone", limits.DRAFT_BYTES)
async def sign_in(request: WebRequest) -> View:
    form, sign_in = request.posted, request.market.sign_in
    password = form.verbatim("password")
    cookies = await sign_in.sign_in(form["name"], password, request.sign_in_client)
    return await start_session(request, cookies, form["next"] or "/home")


@page("/two-factor", "anyone")
async def code_page(request: WebRequest) -> View:
    onward = request.query_params.get("next", "")
    if not _awaits_code(request):
        return redirect(request, onward or "/home")
    return await render_page(request, "auth/code.html", next=onward, draft="")


@action("/two-factor", "anyone", limits.DRAFT_BYTES)
async def enter_code(request: WebRequest) -> View:
    form = request.posted
    if not _awaits_code(request):
        return await ask_to_sign_in(request, form["next"] or "/home", form["_draft"])
    cookies = await request.market.sign_in.enter_code(request.current_session, form["code"])
    return await start_session(request, cookies, form["next"] or "/home")


@page("/sign-in/{token:str}", "anyone")
async def link_page(request: WebRequest, token: str) -> View:
    """A link needs a click if another site opened it (login CSRF), or a mail scanner may have."""
    link = await request.market.sign_in.find_link(token, "sign_in", "reset")
    is_typed = request.header(b"sec-fetch-site") in (None, "none")
    if link.key_id and is_typed and not request.login_session:
        return await _follow_link(request, token)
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
    note = f"Your account is ready. {CONFIRM}" if is_mailed else "Your account is ready."
    return await start_session(request, cookies, form["next"] or "/home", note)


@action("/sign-out", "anyone")
async def sign_out(request: WebRequest) -> View:
    await request.end_session()
    return redirect(request, "/", "You have signed out.")


@page("/reset", "anyone")
async def forgotten_page(request: WebRequest) -> View:
    can_mail = bool(request.market.settings.smtp_url)
    return await render_page(request, "auth/forgotten.html", can_mail=can_mail)


@action("/reset", "anyone")
async def mail_link(request: WebRequest) -> View:
    purpose: Purpose = "sign_in" if request.posted["link"] == "sign_in" else "reset"
    await request.market.sign_in.mail_links(request.posted["name"], purpose, request.address)
    note = request.market.shared.site.with_contact(
        "If that account has a confirmed email address, a link is on its way. If none comes, "
        "ask the operator for a sign-in link."
    )
    return redirect(request, "/sign-in", note)


@page("/reset/{token:str}", "anyone")
async def reset_page(request: WebRequest, token: str) -> View:
    """Opening the link does not use it up, because mail scanners open links too."""
    link = await request.market.sign_in.find_link(token, "reset")
    return await render_page(request, "auth/reset.html", link=link)


@action("/reset/{token:str}", "anyone")
async def reset_password(request: WebRequest, token: str) -> View:
    password, code = request.posted.verbatim("password"), request.posted["code"]
    fresh = await request.market.login_changes.reset_password(token, password, code)
    return await start_session(request, fresh, "/home", "Your password is changed.")


async def start_session(
    request: WebRequest, cookies: Cookies, path: str, note: str | None = None
) -> View:
    """Goes on to the second factor if that is due, or else to the form's draft or to `path`."""
    await request.end_session()
    request.sign_in(cookies)
    session = request.login_session = await request.market.sign_in.find_session(cookies.session)
    draft = request.posted["_draft"]
    if session and session.awaits:
        return await ask_to_sign_in(request, path, draft)
    if is_local(path) and (unsent := drafts.form_in(draft)):
        return render_form_again(request, path, unsent)
    return redirect(request, path, note)


async def _follow_link(request: WebRequest, token: str) -> View:
    link = await request.market.sign_in.find_link(token, "sign_in", "reset")
    fresh, note = await request.market.sign_in.follow_link(link), "You are signed in."
    if link.purpose == "reset":
        note += " To come back without a link, choose a password in Settings."
    return await start_session(request, fresh, "/home", note)


def _awaits_code(request: WebRequest) -> bool:
    return bool(request.login_session and request.login_session.awaits == "code")


ROUTES = (
    sign_in_page,
    sign_in,
    code_page,
    enter_code,
    link_page,
    follow_link,
    sign_up_page,
    sign_up,
    sign_out,
    forgotten_page,
    mail_link,
    reset_page,
    reset_password,
)
