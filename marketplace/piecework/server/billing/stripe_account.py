"""The operator's account at Stripe, if there is one."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from piecework.server.settings import Settings
from piecework_metering.stripe_link.events import StripeEvent
from piecework_metering.stripe_link.link import StripeLink
from piecework_schemas.errors import Conflict

Handler = Callable[[StripeEvent], Awaitable[object]]

WITHOUT_STRIPE = (
    "This marketplace has no Stripe key, so it runs on the operator's credits and manual payouts."
)


class StripeAccount:
    def __init__(self, settings: Settings) -> None:
        key = settings.stripe_key
        self.link = StripeLink(key, settings.stripe_url) if key else None
        listed = (settings.stripe_webhook_secrets or "").split(",")
        self.webhook_secrets = [secret.strip() for secret in listed if secret.strip()]
        self.handlers: dict[str, Handler] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        if self.link:
            stack.push_async_callback(self.link.close)

    def require_link(self, way_out: str) -> StripeLink:
        if not self.link:
            raise Conflict(f"{WITHOUT_STRIPE} {way_out}")
        return self.link

    def on(self, *event_types: str, handler: Handler) -> None:
        """Have such events stored and handled: at least once, in any order, again on an error."""
        self.handlers |= dict.fromkeys(event_types, handler)
