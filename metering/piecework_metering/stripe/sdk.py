"""Everything that imports the stripe package. It is loaded lazily, as it takes half a second."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import stripe

from piecework_metering.stripe.errors import OutcomeUnknown, StripeApiError, StripeRefusal

_TIMEOUT_SECONDS = 20
_RETRIES = 2
_SIGNATURE_SECONDS = 300

Error = stripe.StripeError


class Transport(stripe.HTTPXClient):
    """Also retries a 429, which the package does only when the response asks for it."""

    def __init__(self) -> None:
        super().__init__(timeout=_TIMEOUT_SECONDS)

    async def request_async(
        self, method: str, url: str, headers: Mapping[str, str], post_data: Any = None
    ) -> tuple[bytes, int, Mapping[str, str]]:
        body, status, answered = await super().request_async(method, url, headers, post_data)
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            answered = {"stripe-should-retry": "true", **answered}
        return body, status, answered


def new_client(key: str, url: str | None, transport: Transport) -> stripe.StripeClient:
    stripe.enable_telemetry = False
    # An address that is left out falls back to Stripe's own.
    base = url and url.rstrip("/")
    return stripe.StripeClient(
        key,
        base_addresses=(
            {"api": base, "connect": base, "files": base, "meter_events": base} if base else None
        ),
        max_network_retries=_RETRIES,
        http_client=transport,
    )


def translate_error(error: stripe.StripeError, key: str) -> StripeApiError:
    """A 401, 403 or 429 precedes the idempotency check, so an earlier try may have worked."""
    if error.http_status is None:
        return OutcomeUnknown("Stripe did not answer.")
    if error.http_status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return OutcomeUnknown(
            f"Stripe did not let the marketplace in ({error.http_status}). "
            "The operator should check PIECEWORK_STRIPE_KEY and its permissions."
        )
    if _is_refusal(error):
        said = (error.user_message or "no reason given").replace(key, "the key")
        return StripeRefusal(f"Stripe refused: {said}", error.code)
    return OutcomeUnknown(f"Stripe answered {error.http_status}.", error.code)


def _is_refusal(error: stripe.StripeError) -> bool:
    statuses = (HTTPStatus.BAD_REQUEST, HTTPStatus.PAYMENT_REQUIRED, HTTPStatus.NOT_FOUND)
    doubtful = isinstance(error, stripe.IdempotencyError | stripe.RateLimitError)
    return error.http_status in statuses and not doubtful and error.code != "idempotency_error"


def is_signed(body: bytes, signature: str, secret: str) -> bool:
    try:
        stripe.WebhookSignature.verify_header(body.decode(), signature, secret, _SIGNATURE_SECONDS)
    # Bytes that are not UTF-8, and a signature that is not ASCII, escape as the last two.
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        return False
    return True
