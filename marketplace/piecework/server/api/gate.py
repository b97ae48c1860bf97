"""What every request passes first: its key is checked, its rate, and its query's names."""

from piecework.server.api.calls import Call, no_key
from piecework.server.clock import Clock
from piecework.server.tasks.grants import is_grant
from piecework_schemas.errors import (
    InvalidRequest,
    RateLimited,
    Unauthenticated,
    did_you_mean,
    quoted,
)

_REMEMBERED_KEYS = 100_000


class RateLimit:
    """Lets each key send `per_second` requests a second, and as many in one burst."""

    def __init__(self, per_second: int, clock: Clock) -> None:
        self._per_second = per_second
        self._clock = clock
        #: When each key will have its whole allowance back.
        self._full_at: dict[str, float] = {}

    def spend(self, key_id: str) -> None:
        now = self._clock.monotonic()
        full_at = max(now, self._full_at.get(key_id, now)) + 1 / self._per_second
        if full_at - now > 1 + 1e-9:
            raise RateLimited(f"A key may send {self._per_second:,} requests a second.")
        if len(self._full_at) >= _REMEMBERED_KEYS:
            self._full_at = {id: at for id, at in self._full_at.items() if at > now}
        self._full_at[key_id] = full_at


async def admit(call: Call) -> None:
    """A route is closed to callers with no key unless it says `public=True`.

    One that says `granted=True` also takes an attempt's grant, which it finds in `request.auth`.
    """
    scope, handler = call.scope, call.route_handler
    rate_limit: RateLimit = scope["state"]["rate_limit"]
    # PostgreSQL cannot compare text that holds U+0000, and no name or id has one.
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        raise InvalidRequest("The address holds a NUL character.")
    scope["user"] = scope["auth"] = None
    authorization = call.header(b"authorization") if handler.opt.get("keyed", True) else None
    token = _bearer(authorization) if authorization else None
    if token and is_grant(token) and handler.opt.get("granted"):
        scope["auth"] = grant = call.market.grants.check(token, call.market.clock.now())
        rate_limit.spend(grant.listing_id)
    elif token:
        scope["user"] = caller = await call.market.keyring.authenticate(token)
        rate_limit.spend(caller.key_id)
    elif not handler.opt.get("public"):
        raise no_key()
    if scope["query_string"]:
        _require_known_parameters(call)


def _require_known_parameters(call: Call) -> None:
    """A misspelt filter would otherwise let everything by, in silence."""
    known = [each.name for each in call.route_handler.opt.get("reads", ()) if each.place == "query"]
    for name in call.query_params:
        if name not in known:
            raise InvalidRequest(
                f"{quoted(name)} is not a known query parameter.{did_you_mean(name, known)} "
                f"This route takes {', '.join(known) or 'none'}."
            )


def _bearer(authorization: str) -> str:
    scheme, _, api_key = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("Send the API key as: Authorization: Bearer KEY")
    return api_key.strip()
