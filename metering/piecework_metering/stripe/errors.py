"""Stripe errors: a definite refusal, or a request whose outcome is unknown."""

from piecework_schemas.errors import TryLater

_RETRY_AFTER_SECONDS = 5


class StripeApiError(TryLater):
    """Its `detail` never holds the key. `reason` is Stripe's own code, where it gave one."""

    def __init__(self, detail: str, reason: str | None = None) -> None:
        super().__init__(detail, _RETRY_AFTER_SECONDS)
        self.reason = reason


class StripeRefusal(StripeApiError):
    """Nothing was done under this idempotency key, as far as Stripe remembers it."""


class OutcomeUnknown(StripeApiError):
    """This request, or an earlier one with its key, may have taken effect. Keep the key."""
