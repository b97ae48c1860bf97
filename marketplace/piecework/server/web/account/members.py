"""Pages for an account's members, and for the invitations by which they join."""

from msgspec import Struct

from piecework.server.accounts.members import EVERYONE
from piecework.server.web.auth_pages import start_session
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.members import Role

_ROLES: dict[Role, str] = {
    "owner": "Does everything, and manages members, webhooks and settings.",
    "developer": "Runs tasks from the wallet, subscribes, and publishes agents.",
    "billing": "Reads everything, tops up, and sets billing details, label budgets and payouts.",
    "viewer": "Reads tasks, results and statements, and changes nothing.",
}


class _Choice(Struct):
    role: Role


@page("/members")
async def members_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    return await render_page(
        request,
        "account/members.html",
        members=(await market.members.page(caller, EVERYONE)).items[::-1],
        invitations=await market.invitations.pending(caller),
        roles=_ROLES,
        can_mail=bool(market.settings.smtp_url),
    )


@action("/members/invitations")
async def invite(request: WebRequest) -> View:
    """The link is rendered in this response, so that no URL or cookie ever holds it."""
    role, email = request.posted.read(_Choice, "role").role, request.posted["email"]
    if url := await request.market.invitations.create(request.caller, role, email, request.origin):
        return await render_page(request, "account/invitation.html", url=url, role=role)
    return redirect_back(request, f"An invitation is on its way to {email}.")


@action("/members/invitations/{id:str}/withdraw")
async def withdraw_invitation(request: WebRequest, id: str) -> View:
    await request.market.invitations.withdraw(request.caller, id)
    return redirect_back(request, "The invitation is withdrawn.")


@action("/members/{id:str}/role")
async def set_role(request: WebRequest, id: str) -> View:
    role = request.posted.read(_Choice, "role").role
    await request.market.members.set_role(request.caller, id, role)
    return redirect_back(request, "The role is saved.")


@action("/members/{id:str}/remove")
async def remove_member(request: WebRequest, id: str) -> View:
    caller = request.caller
    await request.market.members.remove(caller, id)
    if id == caller.member_id:
        return redirect(request, "/", f"You have left {caller.account_name}.")
    return redirect_back(request, "The member is removed, with their keys and connected apps.")


@page("/join/{token:str}", "anyone")
async def invitation_page(request: WebRequest, token: str) -> View:
    invitation = await request.market.invitations.find(token)
    return await render_page(request, "auth/join.html", invitation=invitation, roles=_ROLES)


@action("/join/{token:str}", "anyone")
async def join(request: WebRequest, token: str) -> View:
    form = request.posted
    cookies = await request.market.invitations.accept(
        token,
        form["name"],
        form.verbatim("password"),
        request.address,
        form.whole_number("terms_version"),
    )
    return await start_session(request, cookies, "/members", "You have joined the account.")


ROUTES = (
    members_page,
    invite,
    withdraw_invitation,
    set_role,
    remove_member,
    invitation_page,
    join,
)
