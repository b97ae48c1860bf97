"""The operator's routes: sellers, suspensions, shared settings and recovery from a restore."""

from litestar import get, patch, post, put
from litestar.params import FromPath
from msgspec import Struct

from piecework.server.api.listings import LISTING
from piecework.server.db.pagination import by_name
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas import wire
from piecework_schemas.accounts import Account, TakeRate
from piecework_schemas.catalog import CapabilityDetail, ContractTerms
from piecework_schemas.listings import Listing
from piecework_schemas.names import CapabilityId
from piecework_schemas.oversight import Decision, HighBiller, Suspension
from piecework_schemas.pages import Page
from piecework_schemas.recovery import (
    KeysConfirmation,
    LostPayout,
    PayoutsConfirmation,
    Recovery,
    RestoredKey,
)
from piecework_schemas.shared_settings import SettingsChange, SharedSettings

_ACCOUNT = "/v1/accounts/{name:str}"
_ABOUT = query("account", "Only those about this account and its listings.")


@post(f"{_ACCOUNT}/admit", status_code=200)
async def admit_seller(request: ApiRequest, name: FromPath[str]) -> Account:
    """Lets an account's listings get tasks that are not pinned to them. For the operator."""
    return await request.market.moderation.set_admitted(request.caller, name, admitted=True)


@post(f"{_ACCOUNT}/withdraw-admission", status_code=200)
async def withdraw_admission(request: ApiRequest, name: FromPath[str]) -> Account:
    """Leaves an account's listings only the tasks that are pinned to them. For the operator."""
    return await request.market.moderation.set_admitted(request.caller, name, admitted=False)


@put(f"{_ACCOUNT}/take-rate", takes=TakeRate)
async def set_take_rate(request: ApiRequest, name: FromPath[str]) -> Account:
    """Sets the platform's cut of one seller's later earnings. For the operator."""
    rate = await request.read(TakeRate)
    return await request.market.moderation.set_take_rate(request.caller, name, rate.take_percent)


@post(f"{_ACCOUNT}/suspend", status_code=200, takes=Suspension)
async def suspend_account(request: ApiRequest, name: FromPath[str]) -> Account:
    """Shuts out an account's keys and stops its listings. Its money stays. For the operator."""
    suspension = await request.read(Suspension)
    return await request.market.moderation.set_account_suspension(
        request.caller, name, suspension.reason
    )


@post(f"{_ACCOUNT}/reinstate", status_code=200)
async def reinstate_account(request: ApiRequest, name: FromPath[str]) -> Account:
    """Ends an account's suspension. For the operator."""
    return await request.market.moderation.set_account_suspension(request.caller, name, None)


@post(f"{LISTING}/suspend", status_code=200, takes=Suspension)
async def suspend_agent(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Listing:
    """Stops all work for a listing, from accepted tasks too. For the operator."""
    suspension = await request.read(Suspension)
    return await _set_suspension(request, f"{account}/{name}", suspension.reason)


@post(f"{LISTING}/reinstate", status_code=200)
async def reinstate_agent(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Listing:
    """Ends a listing's suspension. For the operator."""
    return await _set_suspension(request, f"{account}/{name}", None)


@put("/v1/capabilities/{id:str}", takes=ContractTerms)
async def set_contract(request: ApiRequest, id: FromPath[str]) -> CapabilityDetail:
    """Corrects a capability's contract, or reserves an id that nobody uses. For the operator."""
    market, terms = request.market, await request.read(ContractTerms)
    wire.convert({"id": id}, _Named)
    await market.moderation.set_contract(request.caller, id, terms)
    return market.listings.capability(request.caller, id)


@get("/v1/high-billers", reads=PAGED)
async def list_high_billers(request: ApiRequest) -> Page[HighBiller]:
    """Lists the listings that usually bill near their ceiling. For the operator."""
    return request.market.moderation.high_billers(request.caller, request.page_request())


@get("/v1/decisions", reads=[_ABOUT, *PAGED])
async def list_decisions(request: ApiRequest) -> Page[Decision]:
    """Lists the operator's decisions, such as changed settings, newest first. For the operator."""
    account = request.query_params.get("account")
    return await request.market.moderation.decisions(
        request.caller, request.page_request(), account
    )


@get("/v1/settings")
async def get_settings(request: ApiRequest) -> SharedSettings:
    """The settings that move money or erase data, as every server has them. For the operator."""
    return await request.market.shared.read(request.caller)


@patch("/v1/settings", takes=SettingsChange)
async def change_settings(request: ApiRequest) -> SharedSettings:
    """Changes settings on every server, and records each as a decision. For the operator."""
    asked = await request.read(SettingsChange)
    return await request.market.shared.change(request.caller, asked)


class _Named(Struct):
    id: CapabilityId


async def _set_suspension(request: ApiRequest, name: str, reason: str | None) -> Listing:
    version = await request.market.moderation.set_listing_suspension(request.caller, name, reason)
    return request.market.listings.view(request.caller, version)


@get("/v1/recovery")
async def get_recovery(request: ApiRequest) -> Recovery:
    """Whether a restore still waits for a confirmation. For the operator."""
    return await request.market.recovery.status(request.caller)


@get("/v1/recovery/payouts", reads=PAGED)
async def list_lost_payouts(request: ApiRequest) -> Page[LostPayout]:
    """Lists the known payments to sellers that the restored books lack. For the operator."""
    lost = await request.market.recovery.lost_payouts(request.caller)
    return by_name(
        lost, lambda one: f"{one.account},{one.reference}", request.page_request(), lambda one: one
    )


@post("/v1/recovery/payouts/confirm", status_code=200, takes=PayoutsConfirmation)
async def confirm_payouts(request: ApiRequest) -> Recovery:
    """Books the lost payouts, and lets runs pay again. For the operator."""
    asked = await request.read(PayoutsConfirmation)
    return await request.market.recovery.confirm_payouts(request.caller, asked)


@get("/v1/recovery/keys", reads=PAGED)
async def list_restored_keys(request: ApiRequest) -> Page[RestoredKey]:
    """Lists every account's keys that wait for the confirmation. For the operator."""
    return await request.market.recovery.restored_keys(request.caller, request.page_request())


@post("/v1/recovery/keys/confirm", status_code=200, takes=KeysConfirmation)
async def confirm_keys(request: ApiRequest) -> Recovery:
    """Revokes the named keys and passwords, and lets the rest manage again. For the operator."""
    asked = await request.read(KeysConfirmation)
    return await request.market.recovery.confirm_keys(request.caller, asked)


ROUTES = (
    *tagged(
        "Oversight",
        admit_seller,
        withdraw_admission,
        set_take_rate,
        suspend_account,
        reinstate_account,
        suspend_agent,
        reinstate_agent,
        set_contract,
        list_high_billers,
        list_decisions,
        get_settings,
        change_settings,
    ),
    *tagged(
        "After a restore",
        get_recovery,
        list_lost_payouts,
        confirm_payouts,
        list_restored_keys,
        confirm_keys,
    ),
)
