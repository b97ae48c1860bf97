"""Health checks for Stripe: the key, the webhook secrets and the settlement currency."""

import asyncio
import re
from collections.abc import Iterator

from piecework.cli.doctor.results import CheckResult, fault, ok, run_check, skipped, warning
from piecework.server.billing.stripe import payment_setup
from piecework.server.settings import Settings
from piecework_metering.stripe.api import StripeApi, read_balance
from piecework_schemas.shared_settings import SharedSettings

_KEY = re.compile(r"[sr]k_(test|live)_\S+")


def check_stripe(settings: Settings) -> Iterator[CheckResult]:
    yield (found := _variables(settings))
    if found.status != "fault" and (key := settings.stripe_key):
        if secrets := _secrets(settings):
            yield _events(secrets)
        api = StripeApi(key, settings.stripe_url)
        yield run_check(
            "Stripe balance", lambda: asyncio.run(_check_and_close(api, settings.currency))
        )


async def check_settlement_currency(api: StripeApi, currency: str) -> CheckResult:
    """Raises StripeApiError."""
    if cause := (await read_balance(api)).currency_problem(currency):
        return fault("Stripe balance", cause)
    return ok("Stripe balance", f"Stripe accepts the key, and the account can hold {currency}.")


async def _check_and_close(api: StripeApi, currency: str) -> CheckResult:
    try:
        return await check_settlement_currency(api, currency)
    finally:
        await api.close()


def _variables(settings: Settings) -> CheckResult:
    # The database may hold a minimum, so only the maximum is taken from the variables.
    maximum = settings.topup_maximum
    shared = (
        SharedSettings(topup_minimum=maximum, topup_maximum=maximum)
        if maximum
        else SharedSettings()
    )
    summary = payment_setup(settings, shared).summary
    if not (key := settings.stripe_key):
        if settings.stripe_webhook_secrets or settings.stripe_url:
            return fault(
                "Stripe", "It is half set up. Set PIECEWORK_STRIPE_KEY, or unset the rest."
            )
        if settings.payout_schedule not in (None, "manual"):
            return fault("Stripe", "PIECEWORK_PAYOUT_SCHEDULE needs PIECEWORK_STRIPE_KEY.")
        return skipped("Stripe", summary)
    if not _KEY.fullmatch(key):
        return fault(
            "Stripe", "PIECEWORK_STRIPE_KEY must be a secret key, sk_..., or an rk_... one."
        )
    if not all(each.startswith("whsec_") for each in _secrets(settings)):
        return fault("Stripe", "Each of PIECEWORK_STRIPE_WEBHOOK_SECRETS must begin with whsec_.")
    if not _secrets(settings):
        return warning("Stripe", f"{summary} Set PIECEWORK_STRIPE_WEBHOOK_SECRETS.")
    return ok("Stripe", summary)


def _events(secrets: set[str]) -> CheckResult:
    if len(secrets) > 1:
        return ok("Stripe events", "There are secrets for a snapshot destination and a thin one.")
    return warning(
        "Stripe events",
        "There is one webhook secret, but Stripe sends changes to sellers' accounts as thin "
        "events, which need a destination of their own. Create one, and add its secret to "
        "PIECEWORK_STRIPE_WEBHOOK_SECRETS. With `stripe listen` one secret is enough, if you give "
        "it --thin-events and --forward-thin-to.",
    )


def _secrets(settings: Settings) -> set[str]:
    return set((settings.stripe_webhook_secrets or "").replace(",", " ").split())
