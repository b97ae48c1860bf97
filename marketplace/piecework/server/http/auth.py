"""Authentication and admission, which every API request passes before its route.

The API key is checked, the rate limit is applied, and the request waits for a slot. Then unknown
query parameters, and a task's options that were sent as headers, are rejected.
"""

import re
from functools import lru_cache
from typing import get_args

from litestar.types import Scope

from piecework.server.accounts.callers import Caller
from piecework.server.admission.tickets import Lane, current_ticket
from piecework.server.http.app_access import require_open_to_app
from piecework.server.http.request import ApiRequest, missing_key_error
from piecework.server.tasks.grants import is_grant
from piecework_schemas.errors import (
    InvalidRequest,
    PieceworkError,
    TryLater,
    Unauthenticated,
    did_you_mean,
    quoted,
)
from piecework_schemas.option_names import misplaced_option
from piecework_schemas.requests import Preset

_READINESS = ("/health", "/readyz")
_TASKS = "/v1/tasks"
_OTHER_ORDERS = ("/v1/quotes", "/mcp", "/a2a/", "/openai/")
#: Nearly every order has only these, so it skips the check for misplaced options.
_USUAL_HEADERS = frozenset(
    b"accept accept-encoding authorization connection content-length content-type host "
    b"idempotency-key user-agent".split()
)
_PREFERENCES_READ = 20


async def authenticate_and_admit(request: ApiRequest) -> None:
    """A route is closed to callers with no key unless it says `public=True`.

    One that also says `keyed=False` ignores any key.
    One that says `granted=True` also takes an attempt's grant, which it finds in `request.auth`.
    """
    scope = request.scope
    reject_nul_in_url(scope)
    scope["user"] = scope["auth"] = None
    try:
        await _authenticate(request)
    except TryLater:
        await request.market.admission.pace_refusal(request.sender)
        raise
    if scope["query_string"]:
        _require_known_parameters(request)
    if _is_order(request):
        _reject_misplaced_options(request)


def reject_nul_in_url(scope: Scope) -> None:
    """PostgreSQL cannot compare text that holds U+0000, and no name or id has one."""
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        raise InvalidRequest("The address holds a NUL character.")


async def _authenticate(request: ApiRequest) -> None:
    market, options = request.market, request.route_handler.opt
    if not options.get("keyed", True):
        await _admit_unkeyed(request)
    elif not (authorization := request.header(b"authorization")) or not (
        key := _bearer(authorization)
    ):
        await _admit_anonymous(request)
    elif options.get("granted") and is_grant(key):
        request.scope["auth"] = grant = market.grants.check(key, market.clock.now())
        market.admission.count_key(grant.listing_id, grant.seller_id)
        await current_ticket().take_turn(grant.seller_id, "others")
    else:
        caller = market.authenticator.remembered(key) or await _look_up(request, key)
        request.scope["user"] = caller
        market.admission.count_key(caller.key_id, caller.account_id)
        market.keys.last_uses.note(caller.key_id)
        if caller.app:
            require_open_to_app(request, caller.app)
        await _take_turn(request, caller)


async def _admit_unkeyed(request: ApiRequest) -> None:
    """Probes have no rate limit. `/livez` never waits, since failing it gets the process killed."""
    if (path := request.scope["path"]) in _READINESS:
        await current_ticket().take_turn(request.address, "probes")
    elif path != "/livez":
        await _admit_anonymous(request)


async def _admit_anonymous(request: ApiRequest) -> None:
    request.market.admission.count_keyless(request.address)
    if not request.route_handler.opt.get("public"):
        raise missing_key_error()
    await current_ticket().take_turn(request.address, "others")


async def _look_up(request: ApiRequest, api_key: str) -> Caller:
    """Only a wrong key counts against the address, which a caller with a right key may share."""
    await current_ticket().take_turn(request.address, "keys")
    try:
        return await request.market.authenticator.authenticate(api_key)
    except PieceworkError:
        request.market.admission.count_keyless(request.address)
        raise


def _is_order(request: ApiRequest) -> bool:
    path = request.scope["path"]
    return request.scope["method"] == "POST" and (path == _TASKS or path.startswith(_OTHER_ORDERS))


async def _take_turn(request: ApiRequest, caller: Caller) -> None:
    path, ticket, is_order = request.scope["path"], current_ticket(), _is_order(request)
    lane: Lane = "orders" if is_order else request.route_handler.opt.get("lane", "others")
    try:
        await ticket.take_turn(caller.account_id, lane)
    except TryLater:
        if not (is_order and path == _TASKS and await _is_replay(request, caller)):
            raise
        await ticket.take_turn(caller.account_id, "replays")


async def _is_replay(request: ApiRequest, caller: Caller) -> bool:
    key, market = request.idempotency_key(), request.market
    if not (key and market.admission.may_look_for_replay(caller.account_id)):
        return False
    return await market.tasks.has_idempotency_key(caller.account_id, caller.own_name(key))


def _require_known_parameters(request: ApiRequest) -> None:
    """A misspelt filter would otherwise be ignored, and match everything."""
    known = [
        each.name for each in request.route_handler.opt.get("reads", ()) if each.place == "query"
    ]
    for name in request.query_params:
        if name not in known and f"{name.partition('.')[0]}.KEY" not in known:
            raise InvalidRequest(
                f"{quoted(name)} is not a known query parameter.{did_you_mean(name, known)} "
                f"This route takes {', '.join(known) or 'none'}."
            )


def _reject_misplaced_options(request: ApiRequest) -> None:
    """An order whose price cap or idempotency key was ignored could cost its sender money."""
    for name, value in request.scope["headers"]:
        if name == b"prefer":
            option = _option_in_prefer(value)
        elif name in _USUAL_HEADERS:
            continue
        else:
            option = misplaced_option(name.decode("latin-1"), value.decode("latin-1"))
        if option and (name == b"prefer" or not _route_reads(request, name)):
            where = "the header Idempotency-Key" if option == "idempotency_key" else "the body"
            raise InvalidRequest(
                f"The header {quoted(name.decode('latin-1'))} would have no effect, so nothing was "
                f'run. If you mean "{option}", give it in {where}. Otherwise leave the header out.'
            )


@lru_cache(maxsize=64)
def _option_in_prefer(header: bytes) -> str | None:
    """HTTP's `Prefer` takes `wait`, and has nothing to do with the option `prefer`."""
    for preference in re.split("[,;]", header.decode("latin-1"))[:_PREFERENCES_READ]:
        name, _, value = preference.strip().partition("=")
        if option := "prefer" if name in get_args(Preset) else misplaced_option(name, value):
            return option
    return None


def _route_reads(request: ApiRequest, header: bytes) -> bool:
    reads = request.route_handler.opt.get("reads", ())
    return any(each.place == "header" and each.name.lower().encode() == header for each in reads)


def _bearer(authorization: str) -> str:
    scheme, _, api_key = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("Send the API key as: Authorization: Bearer KEY")
    return api_key.strip()
