"""What the operator confirms after a restore."""

from litestar import get, post

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, tagged
from piecework.server.backups import recovery
from piecework.server.store.paging import by_name
from piecework_schemas.pages import Page
from piecework_schemas.recovery import (
    KeysConfirmation,
    LostPayout,
    PayoutsConfirmation,
    Recovery,
    RestoredKey,
)


@get("/v1/recovery")
async def get_recovery(request: Call) -> Recovery:
    """Whether a restore still waits for a confirmation. For the operator."""
    return await recovery.status_for(request.market, request.caller)


@get("/v1/recovery/payouts", reads=PAGED)
async def list_lost_payouts(request: Call) -> Page[LostPayout]:
    """Lists the known payments to sellers that the restored books lack. For the operator."""
    lost = await recovery.payouts_lost(request.market, request.caller)
    return by_name(
        lost, lambda one: f"{one.account},{one.reference}", request.window(), lambda one: one
    )


@post("/v1/recovery/payouts/confirm", status_code=200, takes=PayoutsConfirmation)
async def confirm_payouts(request: Call) -> Recovery:
    """Books the lost payouts, and lets runs pay again. For the operator."""
    asked = await request.read(PayoutsConfirmation)
    return await recovery.confirm_payouts(request.market, request.caller, asked)


@get("/v1/recovery/keys", reads=PAGED)
async def list_restored_keys(request: Call) -> Page[RestoredKey]:
    """Lists every account's keys that wait for the confirmation. For the operator."""
    return await recovery.restored_keys(request.market, request.caller, request.window())


@post("/v1/recovery/keys/confirm", status_code=200, takes=KeysConfirmation)
async def confirm_keys(request: Call) -> Recovery:
    """Revokes the named keys and passwords, and lets the rest manage again. For the operator."""
    asked = await request.read(KeysConfirmation)
    return await recovery.confirm_keys(request.market, request.caller, asked)


ROUTES = tagged(
    "After a restore",
    get_recovery,
    list_lost_payouts,
    confirm_payouts,
    list_restored_keys,
    confirm_keys,
)
